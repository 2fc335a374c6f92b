package state

import (
	"maps"
	"slices"

	"scaler/queue/ledger"
	"scaler/queue/wire"
)

// noteEnd has the sweep's --on-finish run, if it has one.
func (s *State) noteEnd(sw *sweepState) {
	if sw.terms.Limits.Hook {
		s.hooksDue[sw.id] = true
	}
}

// NextHook returns a sweep whose --on-finish is due, with its launch. That is zero if there is none.
func (s *State) NextHook() (status wire.Sweep, launch uint64) {
	for _, id := range slices.Sorted(maps.Keys(s.hooksDue)) {
		if sw := s.sweeps[id]; sw.launch != 0 {
			return sw.status(s.now), sw.launch
		}
		s.HookRan(id)
	}
	return wire.Sweep{}, 0
}

// HookRan records that a sweep's --on-finish has run.
func (s *State) HookRan(sweepID int) {
	s.write(ledger.Record{Hooked: &ledger.Selection{Sweep: sweepID}})
}
