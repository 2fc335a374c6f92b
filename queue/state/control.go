package state

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"scaler/internal/units"
	"scaler/queue/ledger"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

func (s *State) find(idOrName string) (*sweepState, error) {
	sw := s.byName[idOrName]
	if id, err := strconv.Atoi(idOrName); err == nil {
		sw = s.sweeps[id]
	}
	if sw == nil {
		return nil, fmt.Errorf("there is no sweep %q: `scaler status` lists them", idOrName)
	}
	return sw, nil
}

func (s *State) selectTasks(selection wire.Selection) (*sweepState, *ledger.Selection, error) {
	sw, err := s.find(selection.Sweep)
	if err != nil {
		return nil, nil, err
	}
	tasks, err := sw.rows.Select(selection.Ranges)
	return sw, &ledger.Selection{Sweep: sw.id, Tasks: tasks}, err
}

func (s *State) setHold(sw *sweepState, hold sweep.Hold, reason string) {
	s.write(ledger.Record{Hold: &ledger.Hold{Sweep: sw.id, Hold: hold, Reason: reason}})
}

// Cancel ends the selected tasks that are unfinished, and stops those that run.
func (s *State) Cancel(selection wire.Selection) (wire.Change, error) {
	sw, selected, err := s.selectTasks(selection)
	if err != nil {
		return wire.Change{}, err
	}
	before := sw.tasks.counts[sweep.Cancelled]
	s.write(ledger.Record{Cancel: selected})
	for _, lease := range inOrder(sw.leases) {
		s.killVoid(lease)
	}
	return wire.Change{Sweep: sw.status(), Tasks: sw.tasks.counts[sweep.Cancelled] - before}, nil
}

// Retry queues the selected tasks that failed or were cancelled.
func (s *State) Retry(request wire.RetryRequest) (wire.Change, error) {
	if s.closing {
		return wire.Change{}, wire.ErrClosing
	}
	sw, selected, err := s.selectTasks(request.Selection)
	if err != nil {
		return wire.Change{}, err
	}
	limits := sw.terms.Limits
	limits.CPUs = cmp.Or(request.CPUs, limits.CPUs)
	limits.Time = cmp.Or(request.Time, limits.Time)
	limits.MaxOutput = cmp.Or(request.MaxOutput, limits.MaxOutput)
	if err := s.readmit(sw, limits, request.Pool); err != nil {
		return wire.Change{}, err
	}
	before := sw.tasks.counts
	s.write(ledger.Record{Retry: selected})
	if hold := sw.hold.Hold; before.Unfinished() == 0 || hold == sweep.Released || hold == sweep.Failing {
		s.setHold(sw, sweep.Released, "") // which also starts a new count of failures
	}
	return wire.Change{Sweep: sw.status(), Tasks: sw.tasks.counts[sweep.Queued] - before[sweep.Queued]}, nil
}

// readmit gives a sweep new limits. It stays with its pools and account unless a pool is named.
func (s *State) readmit(sw *sweepState, limits sweep.Limits, pool string) error {
	allowed := slices.DeleteFunc(slices.Clone(s.pools), func(p wire.Pool) bool {
		if pool != "" {
			return p.Name != pool
		}
		return p.Account != sw.terms.Account || !slices.Contains(sw.terms.Pools, p.Name)
	})
	switch {
	case len(allowed) > 0:
	case pool != "":
		return s.errNoPool(pool)
	default:
		return fmt.Errorf("sweep %d was submitted to pool %s under %s, which this server does not use: "+
			"start it that way with `scaler up`, or move the sweep with `scaler retry %[1]d --pool %[4]s`",
			sw.id, strings.Join(sw.terms.Pools, ", "), accountText(sw.terms.Account), s.pools[0].Name)
	}
	terms, err := admit(allowed, limits)
	if err == nil {
		terms.Sweep = sw.id
		s.write(ledger.Record{Amend: &terms})
	}
	return err
}

func accountText(account string) string {
	if account == "" {
		return "the default account"
	}
	return "account " + account
}

// Pause stops or resumes the starting of a sweep's tasks.
func (s *State) Pause(request wire.PauseRequest) (wire.Sweep, error) {
	sw, err := s.find(request.Name)
	switch {
	case err != nil:
		return wire.Sweep{}, err
	case request.Paused:
		s.setHold(sw, sweep.Paused, "")
	case s.closing:
		return wire.Sweep{}, wire.ErrClosing
	case sw.hold.Hold == sweep.Stopped:
		return wire.Sweep{}, fmt.Errorf("sweep %s was stopped by `scaler down`: `scaler up` wakes it", request.Name)
	default:
		if err := s.readmit(sw, sw.terms.Limits, ""); err != nil {
			return wire.Sweep{}, err
		}
		s.setHold(sw, sweep.Released, "")
	}
	return sw.status(), nil
}

// Remove deletes a sweep with its rows, output and environment.
func (s *State) Remove(request wire.RemoveRequest) (wire.Sweep, error) {
	sw, err := s.find(request.Sweep)
	if err != nil {
		return wire.Sweep{}, err
	}
	if n := sw.tasks.counts.Unfinished(); n > 0 {
		if !request.Force {
			return wire.Sweep{}, fmt.Errorf("sweep %s has %s: cancel it first, or add --force", request.Sweep, units.Count(n, "unfinished task"))
		}
		if _, err := s.Cancel(wire.Selection{Sweep: request.Sweep}); err != nil {
			return wire.Sweep{}, err
		}
	}
	s.write(ledger.Record{Remove: &ledger.Selection{Sweep: sw.id}})
	s.outcome.Discards = append(s.outcome.Discards, sw.keys...)
	return sw.status(), nil
}

// PausePoolByName pauses or resumes a pool for the user.
func (s *State) PausePoolByName(request wire.PauseRequest) (wire.None, error) {
	if !slices.ContainsFunc(s.pools, func(pool wire.Pool) bool { return pool.Name == request.Name }) {
		return wire.None{}, s.errNoPool(request.Name)
	}
	pause := ledger.PoolPause{Pool: request.Name}
	if request.Paused {
		pause.Reason = "the user asked for it"
	} else if s.closing {
		return wire.None{}, wire.ErrClosing
	}
	s.PausePool(pause)
	return wire.None{}, nil
}

// Close refuses new work and ends dispatch, for good.
func (s *State) Close() { s.closing = true }

// StopSweeps holds the unfinished sweeps, so that a server started for other work leaves them be.
func (s *State) StopSweeps() {
	for _, sw := range inOrder(s.sweeps) {
		if sw.hold.Hold == sweep.Released && sw.tasks.counts.Unfinished() > 0 {
			s.setHold(sw, sweep.Stopped, "")
		}
	}
}

// WakeSweeps undoes StopSweeps.
func (s *State) WakeSweeps() {
	for _, sw := range inOrder(s.sweeps) {
		if sw.hold.Hold == sweep.Stopped {
			s.setHold(sw, sweep.Released, "")
		}
	}
}

// PlanMove binds the unfinished sweeps to other pools when move is called. It fails if one does not fit.
func (s *State) PlanMove(pools []wire.Pool) (move func(), err error) {
	var moves []ledger.Amend
	for _, sw := range inOrder(s.sweeps) {
		if sw.tasks.counts.Unfinished() > 0 {
			terms, err := admit(pools, sw.terms.Limits)
			if err != nil {
				return nil, fmt.Errorf("sweep %d is unfinished, and with these settings %w", sw.id, err)
			}
			terms.Sweep = sw.id
			moves = append(moves, terms)
		}
	}
	return func() {
		for _, terms := range moves {
			s.write(ledger.Record{Amend: &terms})
		}
	}, nil
}

// ForgivePools resumes the pools that were paused because their pilots failed.
func (s *State) ForgivePools() {
	for _, pool := range s.pools {
		if s.pauses[pool.Name].Broken {
			s.PausePool(ledger.PoolPause{Pool: pool.Name})
		}
	}
}
