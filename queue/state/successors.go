package state

import (
	"math"
	"slices"

	"scaler/queue/ledger"
	"scaler/queue/placement"
	"scaler/queue/wire"
)

// foresee adds to a backlog the running tasks that will have saved their state, and be queued
// again, by the time that a new pilot could come.
func (s *State) foresee(backlog *placement.Backlog, estimates map[string]wire.Estimates) {
	id := math.MinInt / 2 // below that of any real kind
	for _, sw := range inOrder(s.active) {
		checkpoint := sw.terms.Limits.Checkpoint
		if !checkpoint.Continues() || sw.heldBy() != nil || s.closing || s.disk.Tight() {
			continue
		}
		for _, lease := range inOrder(sw.leases) {
			pilot, e := lease.pilot, estimates[lease.pilot.Pool]
			left := pilot.Life - s.now.Sub(pilot.Joined)
			if pilot.Phase != ledger.Running || pilot.Life == 0 || left-checkpoint.Ahead > min(e.LeastWait+e.Boot, pilot.Life/2) {
				continue
			}
			i, found := slices.BinarySearchFunc(backlog.Demands, sw.id, func(d placement.Demand, id int) int { return d.Sweep - id })
			if !found {
				backlog.Demands = slices.Insert(backlog.Demands, i, placement.Demand{Sweep: sw.id, Priority: sw.terms.Limits.Priority})
			}
			id--
			backlog.Demands[i].Kinds = slices.Insert(backlog.Demands[i].Kinds, 0, placement.Kind{
				ID: id, Class: lease.class, Queued: lease.open, Size: lease.booked, Runtime: max(left, 2*checkpoint.Ahead),
				Pools: s.route(sw, sw.byClass[lease.class]).pools, Served: true,
			})
		}
	}
}
