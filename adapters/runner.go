package adapters

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"
)

// Runner runs a scheduler's commands.
type Runner struct {
	// Timeout is when a command is killed.
	Timeout time.Duration
	// Hidden matches the NAME=value entries that commands must not inherit.
	Hidden func(entry string) bool
	// Env is added to the environment.
	Env []string
}

// CommandError is a command that failed, with what it printed on stderr.
type CommandError struct {
	Command, Stderr string
	Err             error
}

func (e *CommandError) Error() string {
	if _, exited := errors.AsType[*exec.ExitError](e.Err); exited && e.Stderr != "" {
		return e.Stderr // the scheduler's own words, which name the command
	}
	return strings.TrimSpace(fmt.Sprintf("%s: %v\n%s", e.Command, e.Err, e.Stderr))
}

func (e *CommandError) Unwrap() error { return e.Err }

// Says reports whether err is a failed command whose stderr matches.
func Says(err error, pattern *regexp.Regexp) bool {
	failure, ok := errors.AsType[*CommandError](err)
	return ok && pattern.MatchString(failure.Stderr)
}

// Run runs a command and returns the lines of its stdout that are not blank.
func (r Runner) Run(ctx context.Context, stdin string, argv ...string) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	cmd.Env = append(slices.DeleteFunc(os.Environ(), r.Hidden), r.Env...)
	// Sites wrap these commands in scripts, so the whole group is killed. A submission must also
	// die with the server, or its job could appear after the next server has looked for it.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = time.Second
	if err := cmd.Run(); err != nil {
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			err = errors.New("no answer in time")
		}
		return nil, &CommandError{Command: argv[0], Stderr: strings.TrimSpace(stderr.String()), Err: err}
	}
	var lines []string
	for line := range strings.Lines(stdout.String()) {
		if line = strings.TrimSpace(line); line != "" {
			lines = append(lines, line)
		}
	}
	return lines, nil
}
