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

	mu      sync.Mutex
	process *process.Process
	stopped *cause
}

// cause is why an attempt was stopped. It decides the ending, whatever the task's exit code.
type cause struct {
	ending sweep.Ending
	reason string
	grace  time.Duration // between SIGTERM and SIGKILL
}

// stop ends the attempt early. The first cause stands, but a later one may shorten the grace.
func (a *attempt) stop(c cause) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.stopped == nil {
		a.stopped = &c
	}
	a.signal(c.grace)
}

func (a *attempt) signal(grace time.Duration) {
	p := a.process
	switch {
	case p == nil:
	case grace == 0:
		p.Signal(syscall.SIGKILL)
	default:
		p.Signal(syscall.SIGTERM)
		time.AfterFunc(grace, func() { p.Signal(syscall.SIGKILL) })
	}
}

// run runs the task to its end, on a locked thread. Its output has gone to the outbox by then.
func (a *attempt) run(family *process.Family, outbox *outbox, buffer []byte) sweep.Result {
	limits := a.lease.Limits
	result := sweep.Result{Task: a.Position, Attempt: a.Attempt}
	started := time.Now()
	p, err := a.lease.launcher.start(family, a.Task, limits.CPUs)
	if err != nil {
		result.Ending, result.Exit, result.Reason = sweep.Errored, notStarted, "cannot start: "+err.Error()
		return result
	}
	a.adopt(p)
	if limits.Time > 0 {
		defer time.AfterFunc(limits.Time, func() {
			a.stop(cause{sweep.Errored, fmt.Sprintf("ran past its time limit of %s (--time)", units.FormatDuration(limits.Time)), limits.KillGrace})
		}).Stop()
	}

	output := capture{outbox: outbox, lease: a.lease.ID, started: started, chunk: wire.Chunk{Task: a.Position}}
	room := limits.MaxOutput
	exit := p.Wait(buffer, func(stream int, data []byte) {
		if int64(len(data)) > room {
			data = data[:room]
			a.stop(cause{ending: sweep.Overflowed, reason: fmt.Sprintf("printed more than %s (--max-output)", units.FormatSize(limits.MaxOutput))})
		}
		room -= int64(len(data))
		output.write(stream, data)
	})
	result.Runtime, result.PeakMem = time.Since(started), exit.PeakMem
	output.flush()

	if result.Exit = exit.Status.ExitStatus(); exit.Status.Signaled() {
		signal := exit.Status.Signal()
		result.Exit, result.Reason = 128+int(signal), fmt.Sprintf("killed by %s (%s)", unix.SignalName(signal), signal)
	}
	if result.Exit != 0 {
		result.Ending = sweep.Errored
	}
	return result
}

func (a *attempt) adopt(p *process.Process) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.process = p
	if a.stopped != nil {
		a.signal(0)
	}
}

// conclude lets the cause of an early stop overrule how the process ended.
func (a *attempt) conclude(result *sweep.Result) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.stopped != nil {
		result.Ending, result.Reason = a.stopped.ending, a.stopped.reason
	}
}
