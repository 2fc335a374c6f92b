package state

import (
	"slices"
	"time"

	"scaler/queue/ledger"
	"scaler/queue/placement"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

const (
	// stockTime is how much work may wait on a pilot for each slot.
	stockTime = 50 * time.Millisecond
	maxDepth  = 1000
	// leaseBytes bounds the size of a lease's message, at taskBytes plus its row for each task.
	leaseBytes = 1 << 20
	taskBytes  = 64
)

// Dispatch leases queued tasks to the pilots that have room for them.
func (s *State) Dispatch() {
	demands := s.demands()
	if len(demands) == 0 {
		return
	}
	var places []placement.Pilot
	for _, pilot := range s.pilotsInOrder() {
		if pilot.Phase == ledger.Running && pilot.session != "" {
			places = append(places, pilot.place(s.now))
		}
	}
	for _, grant := range placement.Place(demands, places) {
		sw := s.sweeps[grant.Sweep]
		for grant.Tasks > 0 {
			n := min(grant.Tasks, max(1, leaseBytes/(taskBytes+sw.widest)))
			grant.Tasks -= n
			s.write(ledger.Record{Lease: &ledger.Lease{
				ID: s.lastLease + 1, Pilot: grant.Pilot, Sweep: sw.id, Tasks: sw.tasks.firstInQueue(n), Slots: grant.Slots,
			}})
			s.deliver(s.leases[s.lastLease])
		}
	}
}

func (s *State) deliver(lease *leaseState) {
	sw := lease.sweep
	order := &wire.Lease{
		ID: lease.id, Sweep: sw.id, Launch: sw.launch, Limits: sw.terms.Limits, Slots: lease.lane().Slots,
		Tasks: make([]wire.Task, 0, lease.open),
	}
	order.Limits.CPUs = lease.cpus
	for held := range lease.holding {
		if !held.void {
			order.Tasks = append(order.Tasks, wire.Task{Position: held.position, Index: sw.rows.Index(held.position), Attempt: held.attempt})
		}
	}
	if len(order.Tasks) > 0 {
		s.order(lease.pilot, wire.Order{Lease: order}, sw.rows)
	}
}

// demands lists the work that may be started now.
func (s *State) demands() (demands []placement.Demand) {
	if s.disk.Tight() || s.closing {
		return nil
	}
	for _, sw := range inOrder(s.waiting) {
		if sw.hold.Hold == sweep.Released {
			demands = append(demands, placement.Demand{
				Sweep: sw.id, Queued: sw.tasks.counts[sweep.Queued], CPUs: sw.terms.Limits.CPUs,
				Slots: sw.slots, MaxRunning: sw.terms.Limits.MaxRunning, Runtime: sw.likelyRuntime(), Depth: sw.depth(),
			})
		}
	}
	return demands
}

// likelyRuntime is how much of a pilot's life the sweep's next task should have. A task that was
// cut off asks for twice what it had, which soon leads it to a new pilot.
func (sw *sweepState) likelyRuntime() time.Duration {
	if limit := sw.terms.Limits.Time; limit > 0 {
		return limit
	}
	runtime := sw.runtimes.high()
	for position, spent := range sw.spent {
		if 2*spent.cutAfter > runtime && sw.tasks.get(position).state() == sweep.Queued {
			runtime = 2 * spent.cutAfter
		}
	}
	return runtime
}

// depth is how many tasks a pilot may hold for each slot. Tasks that must run at most once never
// wait on a pilot: if it were lost, nobody could tell that they had not started.
func (sw *sweepState) depth() int {
	if sw.runtimes.count == 0 || sw.terms.Limits.Reruns == 0 {
		return 1
	}
	return int(min(maxDepth, 1+stockTime/max(sw.runtimes.recent, time.Microsecond)))
}

func (p *pilotState) place(now time.Time) placement.Pilot {
	place := placement.Pilot{ID: p.ID, CPUs: p.CPUs, Lanes: slices.Clone(p.lanes), Life: p.Life}
	if !p.Joined.IsZero() {
		place.Age = now.Sub(p.Joined)
	}
	return place
}
