package pilot

import (
	"fmt"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"scaler/internal/units"
	"scaler/pilot/process"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

// notStarted is the exit code that shells give a command that they cannot run.
const notStarted = 127

// attempt is one execution of a task.
type attempt struct {
	wire.Task
	lease *lease
	given allotment
	gauge gauge
	// unfit says how the node failed the sweep's check, in which case the task was not started.
	unfit string

	mu      sync.Mutex
	process *process.Process
	started time.Time
	stopped *cause
}

// cause is why an attempt was stopped. It decides the ending, whatever the task's exit code.
type cause struct {
	ending sweep.Ending
	reason string
	grace  time.Duration // between the first signal and SIGKILL
}

// leaves reports whether it is the pilot that has to go, with nothing wrong with the task.
func (c cause) leaves() bool { return c.ending == sweep.OutOfTime || c.ending == sweep.Interrupted }

// stop ends the attempt early. The first cause stands, but a later one may shorten the grace.
func (a *attempt) stop(c cause) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.stopped == nil {
		a.stopped = &c
	}
	p, warning := a.process, a.lease.Limits.Checkpoint.Signal
	switch {
	case p == nil:
		return
	case c.grace == 0:
		p.Signal(syscall.SIGKILL)
		return
	case warning != 0 && c.leaves():
		p.SignalLeader(syscall.Signal(warning))
	default:
		p.Signal(syscall.SIGTERM)
	}
	time.AfterFunc(c.grace, func() { p.Signal(syscall.SIGKILL) })
}

func (a *attempt) isStopped() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.stopped != nil
}

// adopt makes a process the one that stop signals.
func (a *attempt) adopt(p *process.Process) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.process, a.started = p, time.Now(); a.stopped != nil {
		p.Signal(syscall.SIGKILL)
	}
}

// disown lets go of a process that goes on to other work, and reports whether it has been signalled.
func (a *attempt) disown() (signalled bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	signalled, a.process = a.process != nil && a.stopped != nil, nil
	return signalled
}

func (a *attempt) newResult() sweep.Result { return sweep.Result{Task: a.Position, Attempt: a.Attempt} }

func (a *attempt) unstarted(err error) sweep.Result {
	result := a.newResult()
	result.Ending, result.Exit, result.Reason = sweep.Errored, notStarted, "cannot start: "+err.Error()
	return result
}

// run runs a command to its end. Its output has gone to the outbox by then.
func (a *attempt) run(r *runner, thread *process.Thread) sweep.Result {
	if a.unfit = a.lease.launcher.check(a, thread); a.unfit != "" {
		return a.newResult()
	}
	r.workers.makeWay(r.cpus, thread.Buffer)
	var p *process.Process
	output := a.newCapture(r.outbox)
	err := a.lease.launcher.start(a, r.hardware.gpuVariables(a.given.devices), func(command process.Command) (err error) {
		p, err = thread.Start(command)
		return err
	})
	if err != nil {
		return a.unstarted(err)
	}
	a.adopt(p)
	defer a.setTimers(p, r.deadline)()
	exit := p.Wait(thread.Buffer, output.write)
	result := a.exited(exit, r.watch)
	if result.Runtime = time.Since(output.started); result.Runtime >= time.Second {
		result.CPU = exit.CPU
	}
	output.flush()
	return result
}

// exited returns the result of a process that has ended.
func (a *attempt) exited(exit process.Exit, watch *watch) sweep.Result {
	result := a.newResult()
	if result.Exit, result.Reason = describe(exit.Status); result.Exit != 0 {
		result.Ending = sweep.Errored
	}
	switch {
	case exit.OverLimit:
		a.stop(a.overLimit())
	case result.Exit == 128+int(syscall.SIGKILL) && !a.isStopped() && watch.kernelKilled():
		a.stop(cause{ending: sweep.Evicted, reason: "the kernel killed it when its node ran out of memory"})
	case exit.Status.Signaled() && int(exit.Status.Signal()) == a.lease.Limits.Checkpoint.Signal:
		result.Reason += ": it has no handler for its --checkpoint-signal"
	}
	result.PeakMem = a.gauge.peakWith(exit.PeakMem)
	return result
}

// describe returns an exit code as a shell gives it, with a reason if that does not say it all.
func describe(status syscall.WaitStatus) (code int, reason string) {
	if signal := status.Signal(); status.Signaled() {
		return 128 + int(signal), fmt.Sprintf("killed by %s (%s)", unix.SignalName(signal), signal)
	}
	return status.ExitStatus(), ""
}

// setTimers arranges for the time limit, and for the warning ahead of the pilot's deadline.
func (a *attempt) setTimers(p *process.Process, deadline time.Time) (cancel func()) {
	var timers []*time.Timer
	limits := &a.lease.Limits
	if limit := limits.Needs.Time; limit > 0 {
		timers = append(timers, time.AfterFunc(limit-a.Ran, func() {
			a.stop(cause{sweep.Errored, fmt.Sprintf("ran past its time limit of %s (--time)", units.FormatDuration(limit)), limits.KillGrace})
		}))
	}
	if checkpoint := limits.Checkpoint; checkpoint.Signal != 0 && time.Until(deadline) > checkpoint.Ahead {
		timers = append(timers, time.AfterFunc(time.Until(deadline)-checkpoint.Ahead, func() { p.SignalLeader(syscall.Signal(checkpoint.Signal)) }))
	}
	return func() {
		for _, timer := range timers {
			timer.Stop()
		}
	}
}

// conclude lets the cause of an early stop overrule how the process ended, unless the task has saved its work.
func (a *attempt) conclude(result *sweep.Result) {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch code := a.lease.Limits.Checkpoint.ExitCode; {
	case code != 0 && result.Exit == code && (a.stopped == nil || a.stopped.leaves()):
		result.Ending, result.Reason = sweep.Requeued, "it asked to be continued"
	case a.stopped != nil:
		result.Ending, result.Reason, result.Value = a.stopped.ending, a.stopped.reason, nil
	}
}
