package server

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"scaler/internal/statedir"
	"scaler/internal/view"
	"scaler/queue"
	"scaler/queue/state"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

const (
	hookCheck   = 250 * time.Millisecond
	hookTimeout = 5 * time.Minute
)

// runHooks runs each sweep's --on-finish, one at a time, until the context ends. One that a crash or a stop cuts short runs again.
func runHooks(ctx context.Context, q *queue.Queue, dir statedir.Dir, log hclog.Logger) error {
	for {
		var ended wire.Sweep
		var seq uint64
		var common string
		if err := q.Do(func(st *state.State) { ended, seq = st.NextHook(); common = st.OnFinish }); err != nil {
			return nil //nolint:nilerr // the queue says why it has stopped
		}
		if seq != 0 {
			launch, err := q.Launch(ctx, seq)
			if err == nil {
				err = runHook(ctx, cmp.Or(launch.OnFinish, common), launch, ended, dir)
			}
			if ctx.Err() != nil {
				return nil //nolint:nilerr // it was cut short, and is still due
			}
			if err != nil {
				log.Warn("--on-finish failed", "sweep", ended.Handle(), "error", err)
			}
			_ = q.Do(func(st *state.State) { st.HookRan(ended.ID) }) // the next round notices a stop
			continue
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(hookCheck):
		}
	}
}

func runHook(ctx context.Context, script string, launch *sweep.Launch, s wire.Sweep, dir statedir.Dir) error {
	ctx, cancel := context.WithTimeout(ctx, hookTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", script)
	cmd.Dir, cmd.SysProcAttr, cmd.WaitDelay = launch.Dir, &syscall.SysProcAttr{Setpgid: true}, time.Second
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.Env = slices.Concat(launch.Inherited, launch.Env, []string{
		"SCALER_DIR=" + string(dir), fmt.Sprint("SCALER_SWEEP=", s.ID), "SCALER_SWEEP_NAME=" + s.Spec.Name,
		"SCALER_SWEEP_STATE=" + view.SweepState(s), "SCALER_SWEEP_SUMMARY=" + view.Summary(s),
	})
	if _, err := cmd.Output(); err != nil {
		if exit, ok := errors.AsType[*exec.ExitError](err); ok {
			return fmt.Errorf("%w: %.500s", err, bytes.TrimSpace(exit.Stderr))
		}
		return err
	}
	return nil
}
