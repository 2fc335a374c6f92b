// Package statedir lays out the state directory, and decides which one process may open it.
package statedir

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/google/renameio/v2"
)

// Dir is the absolute path of a state directory.
type Dir string

func (d Dir) join(parts ...string) string {
	return filepath.Join(append([]string{string(d)}, parts...)...)
}

// AccessFile tells clients and pilots how to reach the present server.
func (d Dir) AccessFile() string { return d.join("access.json") }

// SettingsFile holds the settings of the last server.
func (d Dir) SettingsFile() string { return d.join("settings.json") }

// Store is the directory that JetStream owns.
func (d Dir) Store() string { return d.join("store") }

// MarkFile holds the ledger's high-water mark.
func (d Dir) MarkFile() string { return d.join("ledger.mark") }

// ServerJobsFile lists the batch jobs that run the server.
func (d Dir) ServerJobsFile() string { return d.join("server-jobs.json") }

// ServerLog is the log of background servers.
func (d Dir) ServerLog() string { return d.join("server.log") }

// PilotLog takes the stdout and stderr of a pilot's job.
func (d Dir) PilotLog(pilot string) string { return d.join("pilots", pilot+".log") }

// SpoolFile is where a pilot leaves what it could not report.
func (d Dir) SpoolFile(pilot string) string { return d.join("pilots", pilot+".spool") }

// Objects is the directory of the large Python values under a key, or with none, of all.
func (d Dir) Objects(key string) string { return d.join("objects", key) }

// OfJob is the directory of a server that is private to a batch job.
func (d Dir) OfJob(job string) Dir { return Dir(d.join("jobs", filepath.Base(job))) }

func (d Dir) locks() string { return d.join("lock") }

// Used reports whether a server has ever run here.
func (d Dir) Used() bool { return exists(d.SettingsFile()) }

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// CheckOwner refuses a directory that is another user's. Its access file could lead anywhere.
func (d Dir) CheckOwner() error {
	if info, err := os.Stat(string(d)); err == nil && int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
		return fmt.Errorf("%s belongs to another user: choose a directory of your own with --dir", d)
	}
	return nil
}

// Create makes the directory, or makes sure that an existing one is the user's alone.
func (d Dir) Create() error {
	if err := os.MkdirAll(string(d), 0o700); err != nil {
		return fmt.Errorf("cannot create the state directory; choose another with --dir: %w", err)
	}
	info, err := os.Stat(string(d))
	if err = cmp.Or(err, d.CheckOwner()); err != nil {
		return err
	}
	if info.Mode().Perm()&0o077 != 0 {
		if entries, _ := os.ReadDir(string(d)); len(entries) > 0 && !exists(d.locks()) {
			return fmt.Errorf("%s holds other files and is open to other users: give --dir a new or empty directory", d)
		}
		if err := os.Chmod(string(d), 0o700); err != nil {
			return err
		}
	}
	return errors.Join(os.MkdirAll(d.locks(), 0o700), os.MkdirAll(d.join("pilots"), 0o700))
}

// OtherFiles returns the size of the logs, spools and objects. What cannot be read is not counted.
func (d Dir) OtherFiles() (size int64) {
	for _, root := range []string{d.join("pilots"), d.Objects(""), d.ServerLog()} {
		_ = filepath.WalkDir(root, func(_ string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() {
				if info, err := entry.Info(); err == nil {
					size += info.Size()
				}
			}
			return nil
		})
	}
	return size
}

// WriteJSON replaces a file in one step. Only the user can read it.
func WriteJSON(path string, value any) error {
	text, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	text = append(text, '\n')
	if present, _ := os.ReadFile(path); bytes.Equal(present, text) { // which works on a full disk too
		return nil
	}
	return renameio.WriteFile(path, text, 0o600, renameio.WithTempDir(filepath.Dir(path)), renameio.IgnoreUmask())
}

// ReadJSON reads a file that WriteJSON wrote, and reports whether it exists.
func ReadJSON(path string, into any) (found bool, err error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	if err := json.Unmarshal(text, into); err != nil {
		return false, fmt.Errorf("%s is damaged: %w", path, err)
	}
	return true, nil
}
