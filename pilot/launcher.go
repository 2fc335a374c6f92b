package pilot

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"scaler/internal/codec"
	"scaler/pilot/process"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

// launcher turns a sweep's launch into commands. What its tasks share is worked out once.
type launcher struct {
	*sweep.Launch
	environ []string
	// explicit is what --env has set, and checkEnviron shows the sweep's check all of the pilot's GPUs.
	explicit     variables
	checkEnviron []string
	path         string
	// found spares a search of PATH for each task, which is slow on a network filesystem.
	found   atomic.Pointer[[2]string]
	verdict verdict
	// digest is the same for launches whose workers can stand in for each other.
	digest string
}

func newLauncher(launch *sweep.Launch, sweepID int, site site) *launcher {
	shared := site.environment(launch, sweepID)
	path, ok := shared["PATH"]
	if !ok {
		path = "/usr/bin:/bin"
	}
	digest := sha256.Sum256(codec.Marshal(launch))
	return &launcher{
		digest: string(digest[:]),
		Launch: launch, environ: shared.list(), explicit: variablesOf(launch.Env), checkEnviron: site.own.where(gpuVariable.MatchString).list(), path: path,
	}
}

// start has a task's command started, with the variables that show it its GPUs.
func (l *launcher) start(a *attempt, gpuEntries []string, start func(process.Command) error) error {
	argv, err := l.Argv(a.Index, a.Values)
	if err != nil {
		return err
	}
	command := process.Command{
		Dir: l.Dir, Argv: argv, Env: l.taskEnviron(a, gpuEntries), MemoryLimit: a.lease.memoryLimit(), Brief: len(a.lease.Tasks) > a.lease.Slots,
	}
	if !l.NoPin {
		command.CPUs = a.given.threads
	}
	if command.Path, err = l.lookPath(argv[0]); err != nil {
		return err
	}
	for stream, pattern := range []sweep.Template{l.Stdout, l.Stderr} {
		if pattern != nil {
			if command.Files[stream], err = l.create(pattern, a.Task); err != nil {
				return err
			}
			defer command.Files[stream].Close()
		}
	}
	if err := start(command); err != nil {
		l.found.Store(nil)
		return l.explain(argv[0], command.Path, err)
	}
	return nil
}

func (l *launcher) taskEnviron(a *attempt, gpuEntries []string) []string {
	cpus := a.lease.Booked.CPUs
	environ := append(make([]string, 0, len(l.environ)+len(a.Values)+16), l.environ...)
	environ = append(environ, "SCALER_INDEX="+strconv.Itoa(a.Index), "SCALER_ATTEMPT="+strconv.Itoa(a.Attempt), "SCALER_CPUS="+strconv.Itoa(cpus))
	environ = append(environ, a.lease.threadEntries...)
	environ = append(environ, l.unlessExplicit(gpuEntries)...)
	for i, name := range l.Variables {
		environ = append(environ, name+"="+a.Values[i])
	}
	return environ
}

// unlessExplicit leaves out the variables that --env has set.
func (l *launcher) unlessExplicit(entries []string) []string {
	return slices.DeleteFunc(entries, func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		_, overruled := l.explicit[name]
		return overruled
	})
}

func (l *launcher) resolve(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return l.Dir + "/" + path // not Join, whose cleaning of ".." is wrong beyond a symbolic link
}

// lookPath searches the task's PATH. exec.LookPath would search the pilot's.
func (l *launcher) lookPath(name string) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	if found := l.found.Load(); found != nil && found[0] == name {
		return found[1], nil
	}
	for _, dir := range filepath.SplitList(l.path) {
		path := l.resolve(filepath.Join(dir, name))
		if info, err := os.Stat(path); err == nil && !info.IsDir() && unix.Access(path, unix.X_OK) == nil {
			l.found.Store(&[2]string{name, path})
			return path, nil
		}
	}
	if _, err := os.Stat(l.resolve(name)); err == nil && name != "" {
		return "", fmt.Errorf("%.200q is not on PATH: write ./%[1]s for the one in the working directory", name)
	}
	if strings.ContainsAny(name, " |;") {
		return "", fmt.Errorf("%.200q is not on PATH: to run a line of shell, use --shell", name)
	}
	return "", fmt.Errorf("%.200q is not on PATH", name)
}

// create opens an output file. It appends, so that both streams may share one.
func (l *launcher) create(pattern sweep.Template, task wire.Task) (*os.File, error) {
	path, err := pattern.Expand(task.Index, task.Values)
	if err != nil {
		return nil, err
	}
	path = l.resolve(path)
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return nil, err
	}
	flags := os.O_WRONLY | os.O_CREATE | os.O_APPEND
	if task.Ran == 0 { // else it continues an earlier attempt
		flags |= os.O_TRUNC
	}
	return os.OpenFile(path, flags, 0o666)
}

// explain says why a command did not start. The kernel gives one error for several causes.
func (l *launcher) explain(name, path string, err error) error {
	if _, dirErr := os.Stat(l.Dir); dirErr != nil {
		return fmt.Errorf("the working directory is not usable on this node: %w", dirErr)
	}
	_, fileErr := os.Stat(l.resolve(path))
	var remedy string
	switch {
	case errors.Is(err, syscall.ENOEXEC):
		remedy = "; a script needs a first line such as #!/bin/sh"
	case errors.Is(err, syscall.EACCES):
		remedy = "; it may need chmod +x"
	case errors.Is(err, syscall.ENOENT) && fileErr == nil:
		remedy = "; the interpreter on its #! line is missing, or the file has Windows line endings"
	}
	return fmt.Errorf("%.200q: %w%s", name, err, remedy)
}
