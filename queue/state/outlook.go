package state

import (
	"maps"
	"slices"
	"time"

	"scaler/queue/ledger"
	"scaler/queue/placement"
	"scaler/queue/wire"
)

// Outlook is what the autoscaler plans from. It shares nothing with the state.
type Outlook struct {
	Backlog   placement.Backlog
	Pilots    []PilotView // oldest first
	Pauses    map[string]ledger.PoolPause
	BadNodes  []string
	Estimates map[string]wire.Estimates
	// Gaps are the latest times from a pilot's running dry until the next submission.
	Gaps  []time.Duration
	Spent float64
}

// PilotView is a pilot with its load.
type PilotView struct {
	ledger.Pilot
	Place     placement.Pilot
	Idle      time.Duration
	Connected bool
	// Used says that it has been given a task, and Warm a Python call.
	Used, Warm bool
}

// Outlook returns the demand and the pilots.
func (s *State) Outlook() Outlook {
	estimates := map[string]wire.Estimates{}
	for pool, history := range s.histories {
		estimates[pool] = history.estimates(s.now)
	}
	backlog := s.backlog(new([]placement.Kind))
	s.foresee(&backlog, estimates)
	return Outlook{
		Estimates: estimates, Spent: s.spent, Gaps: slices.Clone(s.lulls.gaps),
		Backlog: backlog, Pilots: s.Pilots(), Pauses: maps.Clone(s.pauses), BadNodes: slices.Sorted(maps.Keys(s.badNodes)),
	}
}

// Pilots returns the pilots, oldest first.
func (s *State) Pilots() []PilotView {
	views := make([]PilotView, 0, len(s.pilots))
	for _, pilot := range s.byAge {
		views = append(views, PilotView{Pilot: pilot.Pilot, Place: s.place(pilot), Idle: pilot.idleFor(s.now), Connected: pilot.session != "", Used: pilot.used, Warm: pilot.warm})
	}
	return views
}
