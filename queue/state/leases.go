package state

import (
	"slices"
	"time"

	"scaler/queue/ledger"
	"scaler/queue/placement"
	"scaler/queue/sweep"
)

func (s *State) applyLease(at time.Time, r *ledger.Lease) {
	sw := s.sweeps[r.Sweep]
	lease := &leaseState{id: r.ID, sweep: sw, pilot: s.pilots[r.Pilot], class: r.Class, needs: sw.needs[r.Class], booked: r.Booked, granted: at}
	lease.tasks = make([]heldTask, 0, r.Tasks.Count())
	for position := range r.Tasks.All {
		t := sw.tasks.get(position)
		sw.set(position, newTask(sweep.Running, t.attempts()+1, t.record()))
		lease.tasks = append(lease.tasks, heldTask{position: position, attempt: t.attempts() + 1})
	}
	lease.open, lease.pilot.used = len(lease.tasks), true
	s.leases[r.ID], sw.leases[r.ID], lease.pilot.leases[r.ID], s.lastLease = lease, lease, lease, r.ID
	lease.pilot.warm = lease.pilot.warm || sw.spec.Objects != ""
	s.resize(lease, lease.lane(), lease.open, r.Slots)
}

// resize changes the number of tasks in a lease's lane, which books no more slots than it has tasks.
func (s *State) resize(lease *leaseState, lane *placement.Lane, added, slots int) {
	lane.Tasks += added
	sw, more := lease.sweep, min(slots, lane.Tasks)-lane.Slots
	lane.Slots, sw.slots, sw.cores = lane.Slots+more, sw.slots+more, sw.cores+more*lane.Size.CPUs
	sw.classSlots[lease.class] += more
	sw.countHeld(lease, added)
	lease.pilot.history.book(more*lane.Size.CPUs, lease.granted)
	for name, amount := range lane.Size.Resources {
		s.booked[name] += more * amount
	}
	if more < 0 && (sw.terms.Limits.MaxRunning > 0 || len(lane.Size.Resources) > 0) {
		s.agenda.everyone = true // what came free is not the pilot's alone
	}
	if lane.Tasks == 0 {
		lease.pilot.lanes = slices.DeleteFunc(lease.pilot.lanes, func(lane placement.Lane) bool { return lane.Tasks == 0 })
	}
}

// release accounts for n tasks that the lease no longer holds.
func (s *State) release(lease *leaseState, n int, stalled bool, at time.Time) {
	lane := lease.lane()
	lane.Stalled = stalled
	s.resize(lease, lane, -n, lane.Slots)
	if lease.open -= n; lease.open == 0 {
		delete(s.leases, lease.id)
		delete(lease.sweep.leases, lease.id)
		delete(lease.pilot.leases, lease.id)
	}
	if lease.pilot.idleSince = at; len(lease.pilot.leases) == 0 {
		s.lulls.began = at
	}
	s.agenda.add(lease.pilot)
}

func (s *State) applyReturn(at time.Time, r *ledger.Return) *sweepState {
	lease := s.leases[r.Lease]
	sw, stalled := lease.sweep, lease.lane().Stalled
	for _, position := range r.Tasks {
		held, t := lease.held(position), sw.tasks.get(position)
		if held.closed = true; !held.void {
			t, stalled = t.with(sweep.Queued), true
		}
		if t.attempts() == held.attempt { // an attempt that never started does not count
			sw.set(position, newTask(t.state(), held.attempt-1, t.record()))
		}
	}
	s.release(lease, len(r.Tasks), stalled, at)
	return sw
}

func (s *State) applyResults(seq uint64, at time.Time, r *ledger.Results) *sweepState {
	lease := s.leases[r.Lease]
	sw := lease.sweep
	node := sw.on(lease.pilot)
	s.attempts += len(r.Results)
	used := 0.0
	for i := range r.Results {
		result := &r.Results[i]
		used += sw.usage.Add(result, lease.booked.CPUs)
		held, t := lease.held(result.Task), sw.tasks.get(result.Task)
		if held.closed = true; !held.void {
			if t = t.with(result.Next); result.Next == sweep.Blocked {
				t = t.with(doubted)
			}
			sw.applyFortune(node, result, lease, at)
			sw.charge(result, lease)
		}
		sw.set(result.Task, newTask(t.state(), t.attempts(), seq))
	}
	lease.pilot.served[sw.account()] += used
	s.release(lease, len(r.Results), false, at)
	return sw
}

// charge books an attempt against its task and its sweep.
func (sw *sweepState) charge(result *sweep.Result, lease *leaseState) {
	switch result.Ending {
	case sweep.Succeeded:
		sw.runtimes.add(result.Runtime)
		sw.learn(result.PeakMem)
		sw.bindFollowers(result.Task, lease.pilot)
		return
	case sweep.Errored, sweep.Overflowed:
		if result.Next != sweep.Blocked {
			sw.chargeFailure(result.Task, result.Runtime*time.Duration(lease.booked.CPUs), result.Next)
		}
		return
	}
	switch n := sw.note(result.Task); result.Ending {
	case sweep.Lost:
		n.reruns++
		n.company = company(n.reruns, sw.terms.Limits.Reruns, lease.pilot.Size.CPUs/lease.booked.CPUs)
	case sweep.OutOfTime:
		n.cutAfter = result.Runtime
	case sweep.Requeued:
		n.continuations, n.ran = n.continuations+1, n.ran+result.Runtime
	case sweep.Evicted:
		sw.learn(result.PeakMem)
		n.mem = result.NextMem
		fallthrough
	default:
		n.interruptions++
	}
	if result.Next == sweep.Failed {
		sw.failures++
	}
}

func (sw *sweepState) chargeFailure(position int, cores time.Duration, next sweep.State) {
	if sw.failedCores += cores; next == sweep.Failed {
		sw.failures++
	} else {
		sw.note(position).retries++
	}
}

// held finds a task that the lease still holds.
func (l *leaseState) held(position int) *heldTask {
	i := position - l.tasks[0].position // as it is in a lease without gaps
	found := i >= 0 && i < len(l.tasks) && l.tasks[i].position == position
	if !found {
		i, found = slices.BinarySearchFunc(l.tasks, position, func(t heldTask, position int) int { return t.position - position })
	}
	if !found || l.tasks[i].closed {
		return nil
	}
	return &l.tasks[i]
}

// holding yields the tasks that the lease still holds.
func (l *leaseState) holding(yield func(*heldTask) bool) {
	for i := range l.tasks {
		if !l.tasks[i].closed && !yield(&l.tasks[i]) {
			return
		}
	}
}

func (l *leaseState) lane() *placement.Lane {
	return placement.LaneFor(&l.pilot.lanes, l.sweep.id, l.class, l.booked)
}
