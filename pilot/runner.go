package pilot

import (
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"scaler/pilot/process"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

const (
	// signalSkew is how long after a task the pilot itself may get a signal meant for the whole job.
	signalSkew = 500 * time.Millisecond
)

// runner starts the tasks of its leases as cores come free.
type runner struct {
	family   *process.Family
	outbox   *outbox
	watch    *watch
	workers  workers
	cpus     int
	deadline time.Time // when tasks must stop; zero for never
	ready    chan *attempt
	// stopping closes when tasks are interrupted, and drained when the last has ended.
	stopping, drained chan struct{}
	warned            atomic.Int64 // when a signal last hinted that the job is being ended

	mu                          sync.Mutex
	hardware                    *hardware
	spareSlots                  int
	lanes                       []*lane
	running                     map[*attempt]bool
	lastBusy                    time.Time
	crowded, draining, finished bool
}

// lane holds the tasks of one sweep, class and size. The server has booked room for slots of them.
type lane struct {
	sweep, class   int
	size           sweep.Size
	slots, running int
	waiting        []*attempt
}

type lease struct {
	*wire.Lease
	launcher *launcher
	lane     *lane
	open     int
	// threadEntries are the same for all of its tasks.
	threadEntries []string
}

func newRunner(hardware *hardware, family *process.Family, outbox *outbox) *runner {
	return &runner{
		family: family, outbox: outbox, hardware: hardware, cpus: hardware.free, running: map[*attempt]bool{}, ready: make(chan *attempt, hardware.free),
		stopping: make(chan struct{}), drained: make(chan struct{}),
	}
}

// accept takes on a lease.
func (r *runner) accept(order *wire.Lease, launcher *launcher) {
	r.mu.Lock()
	defer r.mu.Unlock()
	i := slices.IndexFunc(r.lanes, func(l *lane) bool {
		return l.sweep == order.Sweep && l.class == order.Class && l.size.Equal(order.Booked)
	})
	if i < 0 {
		i, r.lanes = len(r.lanes), append(r.lanes, &lane{sweep: order.Sweep, class: order.Class, size: order.Booked})
	}
	accepted := &lease{Lease: order, launcher: launcher, lane: r.lanes[i], open: len(order.Tasks)}
	accepted.lane.slots, accepted.threadEntries = order.Slots, launcher.unlessExplicit(threadEntries(launcher.Launch, order.Booked.CPUs))
	for _, task := range order.Tasks {
		accepted.lane.waiting = append(accepted.lane.waiting, &attempt{Task: task, lease: accepted})
	}
	if r.draining {
		r.handBack(func(*attempt) bool { return true })
		return
	}
	r.startAll()
	if len(accepted.lane.waiting) > 0 {
		r.handBackLater(order.Patience, func(a *attempt) bool { return a.lease == accepted })
	}
}

func (r *runner) handBackLater(after time.Duration, match func(*attempt) bool) {
	time.AfterFunc(after, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.handBack(match)
	})
}

// next books hardware for a waiting task, if one can start.
func (r *runner) next() *attempt {
	for _, lane := range r.lanes {
		if len(lane.waiting) == 0 || lane.running >= lane.slots || r.crowded {
			continue
		}
		if given, ok := r.hardware.take(lane.size); ok {
			a := lane.waiting[0]
			lane.waiting, lane.running = lane.waiting[1:], lane.running+1
			a.given, r.running[a] = given, true
			return a
		}
	}
	return nil
}

func (r *runner) startAll() {
	for a := r.next(); a != nil; a = r.next() {
		if r.spareSlots == 0 {
			go r.slot()
		} else {
			r.spareSlots--
		}
		r.ready <- a
	}
}

// slot runs tasks one after another. Its thread is their parent, so it lasts as long as the pilot.
func (r *runner) slot() {
	thread := r.family.Thread()
	for a := range r.ready {
		for a != nil {
			lane, given := a.lease.lane, a.given
			if a.lease.launcher.Python != nil {
				r.runCalls(a, thread)
				a = r.vacate(lane, given)
				continue
			}
			result := a.run(r, thread)
			if !a.isStopped() {
				r.awaitJobSignal(result)
			}
			r.report(a, result)
			a = r.vacate(lane, given)
		}
	}
}

// awaitJobSignal holds back a result that may be the scheduler's doing. It signals tasks and pilot
// alike, in no set order, and a preempted task must count neither as failed nor as done.
func (r *runner) awaitJobSignal(result sweep.Result) {
	signalled := slices.Contains([]syscall.Signal{syscall.SIGTERM, syscall.SIGKILL, syscall.SIGINT, syscall.SIGUSR2}, syscall.Signal(result.Exit-128))
	if signalled || time.Since(time.Unix(0, r.warned.Load())) < signalSkew {
		select {
		case <-r.stopping:
		case <-time.After(signalSkew):
		}
	}
}

// warn notes a sign that the scheduler is about to end the job.
func (r *runner) warn() { r.warned.Store(time.Now().UnixNano()) }

func (r *runner) report(a *attempt, result sweep.Result) {
	r.reportAll([]*attempt{a}, []sweep.Result{result})
}

// reportAll sends the results of attempts of one lane. They can wait for company while more commands do.
func (r *runner) reportAll(attempts []*attempt, results []sweep.Result) {
	r.mu.Lock()
	defer r.mu.Unlock()
	lane := attempts[0].lease.lane
	urgent := len(lane.waiting) <= lane.slots || attempts[0].lease.launcher.Python != nil
	for i, a := range attempts {
		a.conclude(&results[i])
		delete(r.running, a)
		if a.unfit != "" {
			r.outbox.addUnfit(a.lease.ID, a.Position, a.unfit)
		} else {
			r.outbox.addResult(a.lease.ID, results[i], urgent && i == len(attempts)-1)
		}
		r.release(a.lease)
	}
	r.lastBusy = time.Now()
}

// vacate takes back a slot's hardware, and returns the attempt that it should run next, if any.
func (r *runner) vacate(lane *lane, given allotment) *attempt {
	r.mu.Lock()
	defer r.mu.Unlock()
	lane.running--
	r.hardware.give(given, lane.size)
	next := r.next()
	if next == nil {
		r.spareSlots++
	}
	r.startAll()
	r.tidy()
	return next
}

func (r *runner) release(l *lease) {
	if l.open--; l.open == 0 {
		r.outbox.addAck(l.ID)
	}
}

func (r *runner) tidy() {
	r.lanes = slices.DeleteFunc(r.lanes, func(l *lane) bool { return l.running == 0 && len(l.waiting) == 0 })
	if r.draining && len(r.lanes) == 0 && !r.finished {
		r.finished = true
		close(r.drained)
	}
}

// handBack returns the waiting tasks that match to the server.
func (r *runner) handBack(match func(*attempt) bool) {
	for _, lane := range r.lanes {
		lane.waiting = slices.DeleteFunc(lane.waiting, func(a *attempt) bool {
			if !match(a) {
				return false
			}
			r.outbox.addReturn(a.lease.ID, a.Position)
			r.release(a.lease)
			return true
		})
	}
	r.tidy()
}

// kill stops the named tasks. Any that does not run is handed back, even one never heard of, whose
// lease may have been lost with a connection. The server ignores that for a task that has ended.
func (r *runner) kill(order *wire.Kill) {
	r.mu.Lock()
	defer r.mu.Unlock()
	unknown := map[int]bool{}
	for _, position := range order.Tasks {
		unknown[position] = true
	}
	named := func(a *attempt) bool {
		if a.lease.ID != order.Lease || !unknown[a.Position] {
			return false
		}
		delete(unknown, a.Position)
		return true
	}
	r.handBack(named)
	for a := range r.running {
		if named(a) {
			c := cause{ending: order.Ending, reason: order.Reason}
			if order.Ending == sweep.Killed {
				c.grace = a.lease.Limits.KillGrace
			}
			a.stop(c)
		}
	}
	for position := range unknown {
		r.outbox.addReturn(order.Lease, position)
	}
}

// drain starts no more tasks.
func (r *runner) drain() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.draining {
		r.draining = true
		r.outbox.addDraining()
		r.handBack(func(*attempt) bool { return true })
	}
}

// interrupt drains, and stops the running tasks within their own grace or the cause's, if that is less.
func (r *runner) interrupt(c cause) {
	r.drain()
	r.mu.Lock()
	defer r.mu.Unlock()
	for a := range r.running {
		a.stop(cause{c.ending, c.reason, min(c.grace, max(a.lease.Limits.KillGrace, a.lease.Limits.Checkpoint.Ahead))})
	}
	select {
	case <-r.stopping:
	default:
		close(r.stopping)
	}
}

// settled returns the attempts whose process has run for some time, and those processes.
func (r *runner) settled(after time.Duration) (attempts []*attempt, processes []*process.Process) {
	r.mu.Lock()
	defer r.mu.Unlock()
	before := time.Now().Add(-after)
	for a := range r.running {
		a.mu.Lock()
		if a.process != nil && a.started.Before(before) {
			attempts, processes = append(attempts, a), append(processes, a.process)
		}
		a.mu.Unlock()
	}
	return attempts, processes
}

// setCrowded stops or resumes the starting of tasks, here and on the server.
func (r *runner) setCrowded(crowded bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.crowded != crowded {
		r.crowded = crowded
		r.outbox.setCrowded(crowded)
		r.startAll()
	}
}

// idleSince returns when the last task ended, and whether none has run since.
func (r *runner) idleSince() (time.Time, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.lastBusy, len(r.running) == 0
}
