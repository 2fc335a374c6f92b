package state

import (
	"fmt"

	"scaler/queue/ledger"
	"scaler/queue/sweep"
)

// A repair changes the state without records, so it must be followed by a snapshot.

// Totals counts all that has been recorded.
func (s *State) Totals() ledger.Totals {
	return ledger.Totals{Sweeps: s.lastSweep, Pilots: s.lastPilot, Leases: s.lastLease, Attempts: s.attempts}
}

// Skip passes over the ids that lost records gave out. Their pilots' jobs may exist, so they are
// noted as ended, in the pool, for the next server to cancel.
func (s *State) Skip(to ledger.Totals, pool, jobPrefix string) {
	for s.lastPilot < to.Pilots {
		s.End(s.RequestJob(pool, ledger.Job{}, 1, jobPrefix)[0].ID, sweep.Interrupted, "")
	}
	s.lastSweep, s.lastLease, s.attempts = max(s.lastSweep, to.Sweeps), max(s.lastLease, to.Leases), max(s.attempts, to.Attempts)
}

// Launch is the message that holds a sweep's launch, or zero if it is known to be lost.
func (s *State) Launch(sweepID int) uint64 { return s.sweeps[sweepID].launch }

// Lose forgets the attempts of tasks whose last result or its output is gone. Those that had an outcome have failed.
func (s *State) Lose(sweepID int, tasks sweep.Spans) {
	sw := s.sweeps[sweepID]
	for position := range tasks.All {
		t := sw.tasks.get(position)
		if t.state() == sweep.Done || t.state() == sweep.Failed {
			t = t.with(sweep.Failed)
			sw.lost.AddInt(position)
		}
		sw.set(position, newTask(t.state(), t.attempts(), 0))
	}
	s.settle(s.now, sw)
}

// Cripple cancels for good a sweep that has lost its launch, or the segments of its rows with those numbers.
func (s *State) Cripple(sweepID int, segments []int) {
	sw := s.sweeps[sweepID]
	for _, i := range segments {
		sw.rows[i].Pack = 0
	}
	sw.launch, sw.crippled = 0, true
	s.cancel(sw, sw.rows.All())
}

func (sw *sweepState) checkWhole() error {
	if sw.crippled {
		return fmt.Errorf("sweep %s lost its command or rows when the state directory was damaged: submit it under another name, or after `scaler rm %[1]s`", sw.handle())
	}
	return nil
}

// EndAll gives up every pilot, and drops what their attempts have printed.
func (s *State) EndAll(reason string) {
	for _, lease := range s.leases {
		for held := range lease.holding {
			held.output = 0
		}
	}
	for _, pilot := range s.pilotsInOrder() {
		s.End(pilot.ID, sweep.Interrupted, reason)
	}
}

// Halt pauses the sweep of a lease that cannot be delivered, and takes the lease back.
func (s *State) Halt(leaseID int, reason string) {
	if lease := s.leases[leaseID]; lease != nil {
		if s.takeBack(lease, lease.positions(func(*heldTask) bool { return true })); !lease.sweep.removed {
			s.setHold(lease.sweep, sweep.Failing, reason)
		}
	}
}

// PauseAll pauses the sweeps that could run, and returns them.
func (s *State) PauseAll() (names []string) {
	for _, sw := range inOrder(s.active) {
		if sw.hold.Hold == sweep.Released || sw.hold.Hold == sweep.Stopped {
			s.setHold(sw, sweep.Paused, "")
			names = append(names, sw.handle())
		}
	}
	return names
}
