package statedir

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"syscall"
	"time"

	"scaler/internal/machine"
)

// The lock is a numbered series of symbolic links, each with an Owner as its target; the highest
// number holds. Creating a link is atomic on NFS, Lustre and GPFS, where flock may hold for one node
// only, and each number can be taken once, so two processes that find the same dead owner cannot both
// succeed it.

// Owner is who holds the directory.
type Owner struct {
	// PID is zero if nobody does.
	PID  int    `json:"pid,omitempty"`
	Host string `json:"host,omitempty"`
	// Boot, Namespace and Started tell the process from any other that has had its id.
	Boot      string `json:"boot,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Started   uint64 `json:"started,omitempty"`
	// Reader says that it answers clients while no server is up, and runs nothing.
	Reader bool `json:"reader,omitempty"`
	// Job names the batch job that it is, whose end proves it dead.
	Job string `json:"job,omitempty"`
	// Promised says that a reader has made way for a server, which no other reader should beat to it.
	Promised bool `json:"promised,omitempty"`
	// Last is how the last server before it ended.
	Last Parting `json:"last,omitzero"`

	number int
}

// Parting is how a server ended.
type Parting struct {
	Time    time.Time `json:"time"`
	Crashed bool      `json:"crashed,omitempty"`
	Error   string    `json:"error,omitempty"`
	// Interrupted says that it was told to stop while it had work to do.
	Interrupted bool `json:"interrupted,omitempty"`
}

// HeldError means that another process holds the directory, or cannot be proved dead.
type HeldError struct {
	Dir   Dir
	Owner Owner
}

func (e *HeldError) Error() string {
	return fmt.Sprintf("%s is in use by process %d on %s", e.Dir, e.Owner.PID, e.Owner.Host)
}

func self() (Owner, error) {
	host, hostErr := os.Hostname()
	boot, namespace, realmErr := machine.Realm()
	me, findErr := machine.Find(os.Getpid())
	return Owner{PID: me.PID, Host: host, Boot: boot, Namespace: namespace, Started: me.Started}, errors.Join(hostErr, realmErr, findErr)
}

// Here reports whether the owner is a process that this one could see. A laptop takes a new name on each network.
func (o Owner) Here() bool {
	me, err := self()
	return err == nil && (o.Host == me.Host || runtime.GOOS == "darwin") && o.Boot == me.Boot && o.Namespace == me.Namespace
}

// dead reports whether the owner has provably ended. Silence proves nothing: it may be frozen.
func (o Owner) dead() bool {
	if !o.Here() {
		me, err := self()
		return err == nil && o.Host == me.Host && o.Boot != me.Boot // the host has restarted since
	}
	found, err := machine.Find(o.PID)
	if err != nil {
		return errors.Is(syscall.Kill(o.PID, 0), syscall.ESRCH)
	}
	return found.Exited || found.Started != o.Started
}

// Owner returns who holds the directory. One that is provably dead holds nothing.
func (d Dir) Owner() (Owner, error) {
	for {
		numbers, err := d.lockNumbers()
		if err != nil || len(numbers) == 0 {
			return Owner{}, err
		}
		owner := Owner{number: slices.Max(numbers)}
		text, err := os.Readlink(d.lockFile(owner.number))
		if errors.Is(err, fs.ErrNotExist) {
			continue // succeeded just now
		}
		if err == nil {
			err = json.Unmarshal([]byte(text), &owner)
		}
		if err != nil {
			return Owner{}, fmt.Errorf("the lock is damaged; if no server is running anywhere, delete what is in %s: %w", d.locks(), err)
		}
		if owner.PID == 0 || !owner.dead() {
			return owner, nil
		}
		if !exists(d.lockFile(owner.number+1)) && exists(d.lockFile(owner.number)) { // else it left in good order just now
			return d.vacate(owner), nil
		}
	}
}

// vacate returns the record that an owner would have left, had it been able to.
func (d Dir) vacate(owner Owner) Owner {
	if !owner.Reader {
		owner.Last = Parting{Crashed: true}
		if info, err := os.Stat(d.MarkFile()); err == nil {
			owner.Last.Time = info.ModTime()
		}
	}
	return Owner{Last: owner.Last, number: owner.number}
}

func (d Dir) lockFile(number int) string { return filepath.Join(d.locks(), strconv.Itoa(number)) }

func (d Dir) lockNumbers() (numbers []int, err error) {
	entries, err := os.ReadDir(d.locks())
	for _, entry := range entries {
		if number, err := strconv.Atoi(entry.Name()); err == nil {
			numbers = append(numbers, number)
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return numbers, err
}

// succeed writes the record that follows number, and reports whether it now holds.
func (d Dir) succeed(number int, owner Owner) (bool, error) {
	text, err := json.Marshal(owner)
	if err != nil {
		return false, err
	}
	if err := os.Symlink(string(text), d.lockFile(number+1)); errors.Is(err, fs.ErrExist) {
		return false, nil
	} else if err != nil {
		return false, fmt.Errorf("locking the state directory: %w", err)
	}
	// The number may have been free only because later owners have tidied it away.
	numbers, err := d.lockNumbers()
	if err != nil || len(numbers) == 0 || slices.Max(numbers) != number+1 {
		return false, err
	}
	for _, older := range numbers {
		if older <= number {
			_ = os.Remove(d.lockFile(older)) // one that stays is harmless
		}
	}
	return true, nil
}

// Lock is a claim on a directory.
type Lock struct {
	Owner
	dir Dir
}

// Claim takes the directory, or fails with a *HeldError. Of as, it records Reader and Job.
// It also takes it from an owner that has abandoned it, by signs that only the caller can read.
func (d Dir) Claim(as Owner, abandoned func(Owner) bool) (*Lock, error) {
	me, err := self()
	if err != nil {
		return nil, fmt.Errorf("identifying this process: %w", err)
	}
	for {
		owner, err := d.Owner()
		if err != nil {
			return nil, err
		}
		if owner.PID != 0 {
			if !abandoned(owner) {
				return nil, &HeldError{Dir: d, Owner: owner}
			}
			owner = d.vacate(owner)
		}
		me.Reader, me.Job, me.Last, me.number = as.Reader, as.Job, owner.Last, owner.number+1
		if won, err := d.succeed(owner.number, me); won || err != nil {
			d.TurnIsWanted()
			return &Lock{Owner: me, dir: d}, err
		}
	}
}

// AskForTurn asks an owner that runs no tasks to make way. It is for one who cannot reach it over the network.
func (d Dir) AskForTurn() { _ = os.WriteFile(d.join("wanted"), nil, 0o600) } // it asks again

// TurnIsWanted reports whether anyone has asked since the last call.
func (d Dir) TurnIsWanted() bool { return os.Remove(d.join("wanted")) == nil }

// Epoch is higher than that of any earlier claim.
func (l *Lock) Epoch() int { return l.number }

// Lost reports whether the directory has been taken over or deleted.
func (l *Lock) Lost() bool { return !exists(l.dir.lockFile(l.number)) }

// Release frees the directory, leaving word of why.
func (l *Lock) Release(cause error, interrupted bool) error {
	if !l.Reader {
		l.Last = Parting{Time: time.Now(), Interrupted: interrupted}
		if cause != nil {
			l.Last.Error = fmt.Sprintf("%.600s", cause) // some filesystems allow a link only 1 KiB
		}
	}
	_, err := l.dir.succeed(l.number, Owner{Last: l.Last, Promised: l.Promised})
	return err
}
