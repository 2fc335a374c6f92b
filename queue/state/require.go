package state

import (
	"fmt"
	"maps"
	"slices"

	"scaler/internal/units"
	"scaler/queue/ledger"
	"scaler/queue/placement"
	"scaler/queue/sweep"
)

// A pool stops growing for a sweep once this many of its pilots have failed the sweep's check, and
// missesPerFit more for each of its nodes that has passed.
const (
	freeMisses   = 5
	missesPerFit = 2
)

func (sw *sweepState) applyUnfit(pilot *pilotState, reason string) {
	sw.unfit[pilot.Site()] = reason
	sw.misses[pilot.Pool]++
}

// noteUnfit records that a pilot is of no use to a sweep.
func (s *State) noteUnfit(sw *sweepState, pilot *pilotState, reason string) {
	s.write(ledger.Record{Unfit: &ledger.Unfit{Sweep: sw.id, Pilot: pilot.ID, Reason: reason}})
}

// countKnownMisses charges a new pilot to the sweeps that have found its node unfit before.
func (s *State) countKnownMisses(pilot *pilotState) {
	for _, sw := range inOrder(s.active) {
		if reason := sw.unfit[pilot.Site()]; reason != "" {
			s.noteUnfit(sw, pilot, reason)
		}
	}
}

// closedPools are those that have given the sweep too many unfit nodes.
func (s *State) closedPools(sw *sweepState) (closed placement.PoolSet) {
	for pool, misses := range sw.misses {
		allowed := freeMisses
		for _, node := range sw.bySite {
			if node.pool == pool && node.done+node.failed > 0 {
				allowed += missesPerFit
			}
		}
		if misses >= allowed {
			closed |= s.cluster.bit(pool)
		}
	}
	return closed
}

// pauseIfUnfit pauses a sweep that has no node left to hope for.
func (s *State) pauseIfUnfit(sw *sweepState) {
	if len(sw.unfit) == 0 || len(sw.leases) > 0 || sw.hold.Hold != sweep.Released || sw.tasks.counts[sweep.Queued] == 0 {
		return
	}
	pools := s.poolsOf(sw)
	if pools&^placement.ByHand&^s.closedPools(sw) != 0 {
		return
	}
	for _, pilot := range s.pilots {
		if pilot.Phase == ledger.Running && s.cluster.bit(pilot.Pool)&pools != 0 && sw.unfit[pilot.Site()] == "" {
			return
		}
	}
	s.setHold(sw, sweep.Failing, sw.unfitText())
}

func (sw *sweepState) unfitText() string {
	first := slices.Min(slices.Collect(maps.Keys(sw.unfit)))
	return fmt.Sprintf("its check (--require) failed on %s; on %s: %s", units.Count(len(sw.unfit), "node"), first, sw.unfit[first])
}
