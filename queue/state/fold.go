package state

import (
	"slices"
	"time"

	"scaler/queue/ledger"
	"scaler/queue/placement"
	"scaler/queue/sweep"
)

// Apply folds in one record, of the batch with sequence seq that was drafted at the given time.
func (s *State) Apply(seq uint64, at time.Time, r ledger.Record) {
	var changed *sweepState
	switch {
	case r.Submit != nil:
		changed = s.applySubmit(at, r.Submit)
	case r.Amend != nil:
		s.sweeps[r.Amend.Sweep].terms = *r.Amend
	case r.Hold != nil:
		sw := s.sweeps[r.Hold.Sweep]
		sw.hold, sw.failures, sw.failedCores = *r.Hold, 0, 0
	case r.Cancel != nil:
		changed = s.sweeps[r.Cancel.Sweep]
		changed.applyCancel(r.Cancel.Tasks)
	case r.Retry != nil:
		changed = s.sweeps[r.Retry.Sweep]
		for _, span := range r.Retry.Tasks {
			changed.tasks.move(span, statesOf(sweep.Failed, sweep.Cancelled), sweep.Queued)
		}
	case r.Remove != nil:
		s.applyRemove(s.sweeps[r.Remove.Sweep])
	case r.Lease != nil:
		changed = s.applyLease(at, r.Lease)
	case r.Return != nil:
		changed = s.applyReturn(at, r.Return)
	case r.Output != nil:
		held := s.leases[r.Output.Lease].held(r.Output.Task)
		held.output, held.outputSize = r.Output.Pack, r.Output.Size
	case r.Results != nil:
		changed = s.applyResults(seq, at, r.Results)
	case r.Pilot != nil:
		s.applyPilot(at, r.Pilot)
	case r.Pause != nil:
		s.pauses[r.Pause.Pool] = *r.Pause
	}
	if changed != nil {
		s.reindex(changed, at)
	}
}

func (s *State) reindex(sw *sweepState, at time.Time) {
	if sw.tasks.counts[sweep.Queued] > 0 {
		s.waiting[sw.id] = sw
	} else {
		delete(s.waiting, sw.id)
	}
	if sw.tasks.counts.Unfinished() > 0 {
		sw.finished = time.Time{}
	} else if sw.finished.IsZero() {
		sw.finished = at
	}
}

func (s *State) applySubmit(at time.Time, r *ledger.Submit) *sweepState {
	sw := s.sweeps[r.Sweep]
	if sw == nil {
		sw = &sweepState{id: r.Sweep, spec: r.Spec, submitted: at, leases: map[int]*leaseState{}, spent: map[int]spending{}}
		s.sweeps[sw.id], s.lastSweep = sw, sw.id
		if sw.spec.Name != "" {
			s.byName[sw.spec.Name] = sw
		}
	}
	s.byKey[r.Key] = sw
	sw.launch = r.Launch
	sw.keys = append(sw.keys, r.Key)
	if !slices.Contains(sw.digests, r.Spec.Digests.Rows) {
		sw.digests = append(sw.digests, r.Spec.Digests.Rows)
	}
	sw.rows = sw.rows.Append(sw.spec.Array, r.Rows...)
	sw.tasks.grow(sw.rows.Count() - sw.tasks.size())
	for _, segment := range r.Rows {
		sw.widest = max(sw.widest, segment.Widest)
	}
	return sw
}

func (sw *sweepState) applyCancel(tasks sweep.Spans) {
	for _, span := range tasks {
		sw.tasks.move(span, statesOf(sweep.Blocked, sweep.Queued, sweep.Running), sweep.Cancelled)
	}
	for _, lease := range sw.leases {
		for held := range lease.holding {
			held.void = held.void || tasks.Has(held.position)
		}
	}
	for position := range sw.spent {
		if tasks.Has(position) {
			delete(sw.spent, position)
		}
	}
}

// applyRemove forgets a sweep. Its leases, all void by now, keep it alive until their tasks have stopped.
func (s *State) applyRemove(sw *sweepState) {
	sw.removed = true
	delete(s.sweeps, sw.id)
	delete(s.byName, sw.spec.Name)
	for _, key := range sw.keys {
		delete(s.byKey, key)
	}
}

func (s *State) applyLease(at time.Time, r *ledger.Lease) *sweepState {
	sw := s.sweeps[r.Sweep]
	lease := &leaseState{id: r.ID, sweep: sw, pilot: s.pilots[r.Pilot], cpus: sw.terms.Limits.CPUs, granted: at}
	for position := range r.Tasks.All {
		t := sw.tasks.get(position)
		sw.tasks.set(position, newTask(sweep.Running, t.attempts()+1, t.record()))
		lease.tasks = append(lease.tasks, heldTask{position: position, attempt: t.attempts() + 1})
	}
	lease.open = len(lease.tasks)
	s.leases[r.ID], sw.leases[r.ID], lease.pilot.leases[r.ID], s.lastLease = lease, lease, lease, r.ID
	lease.resize(lease.open, r.Slots)
	return sw
}

// resize changes the number of tasks in the lease's lane, which books no more slots than it has tasks.
func (l *leaseState) resize(added, slots int) {
	lane := l.lane()
	lane.Tasks += added
	slots = min(slots, lane.Tasks)
	l.sweep.slots += slots - lane.Slots
	lane.Slots = slots
	l.pilot.lanes = slices.DeleteFunc(l.pilot.lanes, func(lane placement.Lane) bool { return lane.Tasks == 0 })
}

// release accounts for n tasks that the lease no longer holds.
func (s *State) release(lease *leaseState, n int, at time.Time) {
	lease.resize(-n, lease.lane().Slots)
	if lease.open -= n; lease.open == 0 {
		delete(s.leases, lease.id)
		delete(lease.sweep.leases, lease.id)
		delete(lease.pilot.leases, lease.id)
	}
	lease.pilot.idleSince = at
}

func (s *State) applyReturn(at time.Time, r *ledger.Return) *sweepState {
	lease := s.leases[r.Lease]
	tasks := &lease.sweep.tasks
	for _, position := range r.Tasks {
		held, t := lease.held(position), tasks.get(position)
		held.closed = true
		if !held.void {
			t = t.with(sweep.Queued)
			lease.lane().Stalled = true
		}
		if t.attempts() == held.attempt { // an attempt that never started does not count
			tasks.set(position, newTask(t.state(), held.attempt-1, t.record()))
		}
	}
	s.release(lease, len(r.Tasks), at)
	return lease.sweep
}

func (s *State) applyResults(seq uint64, at time.Time, r *ledger.Results) *sweepState {
	lease := s.leases[r.Lease]
	sw := lease.sweep
	for i := range r.Results {
		result := &r.Results[i]
		held, t := lease.held(result.Task), sw.tasks.get(result.Task)
		held.closed = true
		if !held.void {
			t = t.with(result.Next)
			sw.charge(result, lease.cpus)
		}
		sw.tasks.set(result.Task, newTask(t.state(), t.attempts(), seq))
	}
	lease.lane().Stalled = false
	s.release(lease, len(r.Results), at)
	return sw
}

// charge books an attempt against its task and its sweep.
func (sw *sweepState) charge(result *sweep.Result, cpus int) {
	spent := sw.spent[result.Task]
	switch result.Ending {
	case sweep.Succeeded:
		sw.runtimes.add(result.Runtime)
	case sweep.Errored, sweep.Overflowed:
		spent.retries++
		sw.failedCores += result.Runtime * time.Duration(cpus)
	case sweep.Lost:
		spent.reruns++
	case sweep.OutOfTime:
		spent.cutAfter = result.Runtime
	case sweep.Interrupted, sweep.Killed:
		spent.interruptions++
	}
	if result.Next == sweep.Failed {
		sw.failures++
	}
	if result.Next.Finished() {
		delete(sw.spent, result.Task)
	} else {
		sw.spent[result.Task] = spent
	}
}

func (s *State) applyPilot(at time.Time, r *ledger.Pilot) {
	pilot := s.pilots[r.ID]
	if pilot == nil {
		pilot = &pilotState{leases: map[int]*leaseState{}}
		s.pilots[r.ID] = pilot
		s.lastPilot++
	}
	if pilot.Phase == ledger.Pending {
		pilot.idleSince = at
	}
	pilot.Pilot = *r
	if r.Phase == ledger.Gone {
		delete(s.pilots, r.ID)
	}
}
