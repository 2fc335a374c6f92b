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
	switch {
	case r.Lease != nil:
		s.applyLease(at, r.Lease)
	case r.Results != nil:
		s.settle(at, s.applyResults(seq, at, r.Results))
	case r.Return != nil:
		s.settle(at, s.applyReturn(at, r.Return))
	case r.Output != nil:
		held := s.leases[r.Output.Lease].held(r.Output.Task)
		held.output, held.outputSize = r.Output.Pack, r.Output.Size
	default:
		s.agenda.everyone = true
		s.settle(at, s.applyControl(seq, at, r)...)
	}
}

// applyControl folds in the records that are not about a lease, and returns the sweeps whose tasks changed.
func (s *State) applyControl(seq uint64, at time.Time, r ledger.Record) (changed []*sweepState) {
	one := func(id int) *sweepState {
		changed = append(changed, s.sweeps[id])
		return s.sweeps[id]
	}
	switch {
	case r.Submit != nil:
		s.lulls.end(at)
		s.applySubmit(seq, at, r.Submit)
		one(r.Submit.Sweep)
	case r.Append != nil:
		s.lulls.end(at)
		one(r.Append.Sweep).applyAppend(r.Append.Rows)
	case r.Amend != nil:
		s.applyTerms(one(r.Amend.Sweep), r.Amend.Terms)
	case r.Hold != nil:
		if s.sweeps[r.Hold.Sweep].applyHold(*r.Hold); r.Hold.Hold == sweep.Failing {
			s.noteEnd(s.sweeps[r.Hold.Sweep])
		}
	case r.Hooked != nil:
		delete(s.hooksDue, r.Hooked.Sweep)
	case r.Cancel != nil:
		one(r.Cancel.Sweep).applyCancel(r.Cancel.Tasks)
	case r.Retry != nil:
		one(r.Retry.Sweep).applyRetry(r.Retry.Tasks)
	case r.Remove != nil:
		s.applyRemove(s.sweeps[r.Remove.Sweep])
	case r.Verdict != nil:
		one(r.Verdict.Sweep).applyVerdict(r.Verdict, at)
	case r.Unfit != nil:
		s.sweeps[r.Unfit.Sweep].applyUnfit(s.pilots[r.Unfit.Pilot], r.Unfit.Reason)
	case r.Pilot != nil:
		return s.applyPilot(at, r.Pilot)
	case r.Pause != nil:
		s.pauses[r.Pause.Pool] = *r.Pause
	case r.BadNode != nil:
		if s.badNodes[r.BadNode.Site] = (badNode{*r.BadNode, at}); r.BadNode.Reason == "" {
			delete(s.badNodes, r.BadNode.Site)
		}
	}
	return changed
}

// settle carries changes of tasks through to all that depends on them.
func (s *State) settle(at time.Time, changed ...*sweepState) {
	for ; len(changed) > 0; changed = changed[1:] {
		for sw := changed[0]; sw != nil; sw = sw.leader() { // a follower can have its leaders run again
			changed = append(changed, sw.tellDependants()...)
			s.reindex(sw, at)
		}
	}
}

func (s *State) reindex(sw *sweepState, at time.Time) {
	s.agenda.everyone, sw.grew = s.agenda.everyone || sw.grew, false
	switch unfinished := sw.unfinished() > 0; {
	case unfinished == (s.active[sw.id] != nil) && (unfinished || !sw.finished.IsZero()):
	case unfinished:
		s.active[sw.id], sw.finished = sw, time.Time{}
		s.epoch++
	default:
		delete(s.active, sw.id)
		sw.finished, sw.fortunes = at, newFortunes()
		s.noteEnd(sw)
		s.epoch++
	}
}

func (sw *sweepState) unfinished() int { return sw.tasks.counts.public().Unfinished() }

func (s *State) applySubmit(seq uint64, at time.Time, r *ledger.Submit) {
	sw := s.sweeps[r.Sweep]
	if sw == nil {
		sw = &sweepState{
			id: r.Sweep, spec: r.Spec, submitted: at, firstBatch: seq, leases: map[int]*leaseState{}, fortunes: newFortunes(),
			queues: queues{byKind: map[kindKey]*queue{}, notes: map[int]*note{}},
		}
		s.sweeps[sw.id], s.lastSweep = sw, sw.id
		if sw.spec.Name != "" {
			s.byName[sw.spec.Name] = sw
		}
		s.applyRelations(sw, r.After)
	}
	s.byKey[r.Key] = sw
	sw.launch, sw.spec.Command, sw.spec.Digests = r.Launch, r.Spec.Command, r.Spec.Digests
	sw.keys = append(sw.keys, r.Key)
	if !slices.Contains(sw.digests, r.Spec.Digests.Rows) {
		sw.digests = append(sw.digests, r.Spec.Digests.Rows)
	}
	sw.setClasses(r.Classes)
	sw.addRows(r.Rows)
	s.applyTerms(sw, r.Terms)
	sw.applyRetry(sw.rows.All())
	hold := ledger.Hold{Sweep: sw.id}
	if r.Paused {
		hold.Hold = sweep.Paused
	}
	sw.applyHold(hold)
}

// addRows adds blocked tasks.
func (sw *sweepState) addRows(rows sweep.Rows) {
	before := sw.tasks.size()
	sw.rows = sw.rows.Append(sw.spec.Array, rows...)
	sw.tasks.grow(sw.rows.Count() - before)
	for _, segment := range rows {
		sw.widest = max(sw.widest, segment.Widest)
	}
	if len(sw.dependants) > 0 {
		sw.touched = append(sw.touched, sweep.Span{First: before, End: before}) // the whole has changed, and no twin
	}
}

func (s *State) applyTerms(sw *sweepState, terms ledger.Terms) {
	s.epoch++
	sw.terms, sw.needs = terms, sw.classes.Resolve(terms.Limits.Needs)
	for position, n := range sw.notes {
		size := sw.needs[sw.classes.Of(position)].Size
		size.Resources = nil // which of those belong to a node is not in the ledger
		if n.home != nil && !n.home.Size.Holds(size, nil) && sw.tasks.get(position).state() != sweep.Running {
			sw.startOver(position)
		}
	}
}

// applyHold also gives the sweep a fresh start: on its failures, and on nodes that failed its check.
func (sw *sweepState) applyHold(hold ledger.Hold) {
	sw.hold, sw.failures, sw.failedCores = hold, 0, 0
	clear(sw.unfit)
	clear(sw.misses)
}

func (sw *sweepState) applyCancel(tasks sweep.Spans) {
	for _, span := range tasks {
		sw.move(span, ^statesOf(sweep.Done, sweep.Failed), sweep.Cancelled)
	}
	for _, lease := range sw.leases {
		for held := range lease.holding {
			held.void = held.void || tasks.Has(held.position)
		}
	}
}

func (sw *sweepState) applyRetry(tasks sweep.Spans) {
	for _, span := range tasks {
		sw.stranded.RemoveRange(uint64(span.First), uint64(span.End))
		sw.lost.RemoveRange(uint64(span.First), uint64(span.End))
		sw.move(span, statesOf(sweep.Failed, sweep.Cancelled), sweep.Blocked)
		sw.reconsider(span)
	}
}

// applyRemove forgets a sweep. Its leases, all void by now, keep it alive until their tasks have stopped.
func (s *State) applyRemove(sw *sweepState) {
	sw.removed = true
	delete(s.sweeps, sw.id)
	delete(s.hooksDue, sw.id)
	delete(s.byName, sw.spec.Name)
	for _, key := range sw.keys {
		delete(s.byKey, key)
	}
	for _, first := range slices.Concat(sw.all, sw.each) {
		first.dependants = slices.DeleteFunc(first.dependants, func(next *sweepState) bool { return next == sw })
	}
	sw.after, sw.all, sw.each = ledger.After{}, nil, nil // or a chain of removed sweeps would hang on the last
}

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
	lease.pilot.served[sw.id] += used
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

func (s *State) applyPilot(at time.Time, r *ledger.Pilot) (changed []*sweepState) {
	pilot := s.pilots[r.ID]
	if pilot == nil {
		pilot = &pilotState{leases: map[int]*leaseState{}, followers: map[taskRef]bool{}, served: map[int]float64{}, history: s.historyOf(r.Pool)}
		s.pilots[r.ID], s.byAge = pilot, append(s.byAge, pilot)
		s.lastPilot++
	}
	if pilot.Phase == ledger.Pending {
		if pilot.idleSince = at; r.Phase != ledger.Pending && r.Asked.CPUs > 0 {
			pilot.history.observe(r, at)
		}
	}
	if pilot.Pilot = *r; r.Phase >= ledger.Ended {
		s.chargeHolding(pilot, at)
		for follower := range pilot.followers {
			follower.sweep.startOver(follower.position)
			changed = append(changed, follower.sweep)
		}
	}
	if r.Phase == ledger.Gone {
		s.spent += coreHours(r, at)
		delete(s.pilots, r.ID)
		s.byAge = slices.DeleteFunc(s.byAge, func(other *pilotState) bool { return other == pilot })
	}
	return changed
}
