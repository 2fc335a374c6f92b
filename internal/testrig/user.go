package testrig

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"
)

// User runs the scaler command in a home directory of their own.
type User struct {
	T    testing.TB
	Home string
	Env  []string
}

// NewUser returns a user whose server is shut down when the test ends, which must leave no process.
func NewUser(t testing.TB, env ...string) *User {
	u := &User{T: t, Home: t.TempDir()}
	u.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + u.Home}, env...)
	t.Cleanup(u.LeaveNothing)
	return u
}

// StateDir is the user's state directory.
func (u *User) StateDir() string { return filepath.Join(u.Home, ".scaler") }

// LeaveNothing shuts the server down, and checks that no process of the user's stays.
func (u *User) LeaveNothing() {
	if down := u.Run("down"); down.Exit != 0 {
		u.T.Errorf("scaler down: %s", down.Stderr)
	}
	if u.T.Failed() {
		logs, _ := filepath.Glob(u.StateDir() + "/pilots/*.log") // the pattern is valid
		for _, path := range logs[:min(len(logs), 2)] {
			text, _ := os.ReadFile(path) // it may have just been tidied away
			u.T.Logf("%s:\n%.800s", filepath.Base(path), text)
		}
		text, _ := os.ReadFile(u.StateDir() + "/server.log") // there may be none
		u.T.Logf("server.log:\n%s", text[max(0, len(text)-2500):])
	}
	Eventually(u.T, func() error {
		left := u.Processes()
		return Unless(len(left) == 0, "processes are left: %q", left)
	})
}

// Processes returns the command line of each process that has the user's home.
func (u *User) Processes() (commands []string) {
	all, err := procfs.AllProcs()
	Must(u.T, err)
	for _, proc := range all {
		if environ, _ := proc.Environ(); slices.Contains(environ, "HOME="+u.Home) { // not all can be read
			argv, _ := proc.CmdLine()
			commands = append(commands, strings.Join(argv, " "))
		}
	}
	return commands
}

// Outcome is how a command ended.
type Outcome struct {
	Stdout, Stderr string
	Exit           int
}

// Command is a command that has been started.
type Command struct {
	t              testing.TB
	cmd            *exec.Cmd
	stdout, stderr bytes.Buffer
}

// Spawn starts any program as the user.
func (u *User) Spawn(program string, args ...string) *Command {
	u.T.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 2*Patience)
	u.T.Cleanup(cancel)
	c := &Command{t: u.T, cmd: exec.CommandContext(ctx, program, args...)}
	c.cmd.Dir, c.cmd.Env, c.cmd.Stdout, c.cmd.Stderr = u.Home, u.Env, &c.stdout, &c.stderr
	Must(u.T, c.cmd.Start())
	return c
}

// Signal signals the command.
func (c *Command) Signal(signal syscall.Signal) { Must(c.t, c.cmd.Process.Signal(signal)) }

// Wait waits for the command to end.
func (c *Command) Wait() Outcome {
	_ = c.cmd.Wait() // the exit status says it all
	return Outcome{c.stdout.String(), c.stderr.String(), c.cmd.ProcessState.ExitCode()}
}

// Expect waits for the command, which must have that exit status and those texts on its stderr.
func (c *Command) Expect(exit int, texts ...string) Outcome {
	c.t.Helper()
	outcome := c.Wait()
	if outcome.Exit != exit || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(outcome.Stderr, text) }) {
		c.t.Fatalf("%.300q: want exit status %d with %q, got %d with:\n%s", c.cmd.Args, exit, texts, outcome.Exit, outcome.Stderr)
	}
	return outcome
}

// Start starts scaler.
func (u *User) Start(args ...string) *Command { return u.Spawn("scaler", args...) }

// Run runs scaler.
func (u *User) Run(args ...string) Outcome { return u.Start(args...).Wait() }

// OK runs scaler, which must succeed, and returns its stdout.
func (u *User) OK(args ...string) string {
	u.T.Helper()
	return u.Start(args...).Expect(0).Stdout
}

// Write writes a file in the user's home.
func (u *User) Write(name, content string) {
	u.T.Helper()
	Must(u.T, os.WriteFile(filepath.Join(u.Home, name), []byte(content), 0o700))
}

// Lines returns the lines of a file in the user's home, sorted. A missing file has none.
func (u *User) Lines(name string) []string {
	u.T.Helper()
	text, err := os.ReadFile(filepath.Join(u.Home, name))
	if !errors.Is(err, fs.ErrNotExist) {
		Must(u.T, err)
	}
	return slices.Sorted(slices.Values(strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })))
}

// Status is what `scaler status --json` prints.
type Status struct {
	Server struct {
		PID   int
		Host  string
		JobID string `json:"job_id"`
	}
	Disk struct {
		Used int64 `json:"used_bytes"`
	}
	Tasks    struct{ Blocked, Queued, Running, Done, Failed, Cancelled int }
	Pilots   []Pilot
	BadNodes []struct{ Node string } `json:"bad_nodes"`
	Pools    []struct {
		Name, Reason, Trouble  string
		CPUs, Pending, Running int
		Paused                 bool
	}
}

// Pilot is a pilot in a Status.
type Pilot struct {
	ID, Pool, State, Node string
	JobID                 string `json:"job_id"`
	PID                   int
	Size
	Booked Size
}

// Size is what a pilot has, or has booked.
type Size struct {
	CPUs int
	Mem  int64 `json:"mem_bytes"`
}

// Status returns the status.
func (u *User) Status() (status Status) {
	u.T.Helper()
	Must(u.T, json.Unmarshal([]byte(u.OK("status", "--json")), &status))
	return status
}

// Await returns the first status for which reached holds.
func (u *User) Await(reached func(Status) bool) (status Status) {
	u.T.Helper()
	Eventually(u.T, func() error {
		status = u.Status()
		return Unless(reached(status), "the status is %+v", status)
	})
	return status
}

// AwaitRunning returns the first status in which n tasks are running.
func (u *User) AwaitRunning(n int) Status {
	u.T.Helper()
	return u.Await(func(s Status) bool { return s.Tasks.Running == n })
}

// AwaitLines waits until a file in the user's home has one of those numbers of lines.
func (u *User) AwaitLines(name string, counts ...int) {
	u.T.Helper()
	Eventually(u.T, func() error {
		lines := u.Lines(name)
		return Unless(slices.Contains(counts, len(lines)), "%s should have %v lines: %q", name, counts, lines)
	})
}

// Task is a line of `scaler tasks --json`.
type Task struct {
	Index, Attempts                  int
	State, Reason, Pool, Node, Pilot string
	PeakMem                          int64 `json:"peak_mem_bytes"`
}

// Tasks lists a sweep's tasks.
func (u *User) Tasks(sweep string) (tasks []Task) {
	u.T.Helper()
	for line := range strings.Lines(u.OK("tasks", sweep, "--json")) {
		tasks = append(tasks, Task{})
		Must(u.T, json.Unmarshal([]byte(line), &tasks[len(tasks)-1]))
	}
	return tasks
}
