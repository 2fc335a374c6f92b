package state

import (
	"slices"
	"time"

	"scaler/queue/ledger"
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
	for _, pilot := range s.pilots {
		if used, served := pilot.served[sw.id]; served {
			pilot.served[sw.account()] += used
			delete(pilot.served, sw.id)
		}
	}
	for _, first := range slices.Concat(sw.all, sw.each) {
		first.dependants = slices.DeleteFunc(first.dependants, func(next *sweepState) bool { return next == sw })
	}
	sw.after, sw.all, sw.each = ledger.After{}, nil, nil // or a chain of removed sweeps would hang on the last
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
