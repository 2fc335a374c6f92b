package state

import (
	"maps"
	"slices"
	"time"

	"scaler/queue/sweep"
)

// heldFor is how many core-seconds a pilot has held, until then.
func (p *pilotState) heldFor(now time.Time) float64 {
	if p.Joined.IsZero() {
		return 0
	}
	return float64(p.Size.CPUs) * max(0, now.Sub(p.Started).Seconds())
}

// account is the sweep's key in what a pilot has served.
func (sw *sweepState) account() int {
	if sw.removed {
		return 0
	}
	return sw.id
}

// shareOut divides core-seconds between sweeps as they have used a pilot.
func shareOut(held float64, served map[int]float64, give func(sweepID int, share float64)) {
	all, ids := 0.0, slices.Sorted(maps.Keys(served))
	for _, id := range ids {
		all += served[id]
	}
	for _, id := range ids {
		if all > 0 {
			give(id, held*served[id]/all)
		}
	}
}

// chargeHolding books a pilot that has ended to the sweeps that it served.
func (s *State) chargeHolding(pilot *pilotState, at time.Time) {
	shareOut(pilot.heldFor(at), pilot.served, func(sweepID int, share float64) {
		if sw := s.sweeps[sweepID]; sw != nil {
			sw.usage.Held += share
		}
	})
	pilot.served = nil
}

// Usages returns what the sweeps with those ids have taken, counting the pilots and tasks that still run.
func (s *State) Usages(ids []int) (map[int]sweep.Usage, error) {
	usages := map[int]sweep.Usage{}
	for _, id := range ids {
		if sw := s.sweeps[id]; sw != nil {
			usages[id] = sw.usage.Clone()
		}
	}
	change := func(sweepID int, held, used float64) {
		if usage, wanted := usages[sweepID]; wanted {
			usage.Held, usage.Used = usage.Held+held, usage.Used+used
			usages[sweepID] = usage
		}
	}
	for _, pilot := range s.pilots {
		served := map[int]float64{}
		maps.Copy(served, pilot.served)
		for _, lease := range pilot.leases {
			running := float64(min(lease.open, lease.lane().Slots)*lease.booked.CPUs) * s.now.Sub(lease.granted).Seconds()
			served[lease.sweep.id] += running
			change(lease.sweep.id, 0, running)
		}
		shareOut(pilot.heldFor(s.now), served, func(sweepID int, share float64) { change(sweepID, share, 0) })
	}
	return usages, nil
}
