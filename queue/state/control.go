package state

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"scaler/internal/units"
	"scaler/queue/ledger"
	"scaler/queue/placement"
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
	if selection.Unstarted {
		live, all := sw.liveAttempts(s.now), selected.Tasks
		selected.Tasks = nil
		for position := range all.All {
			if live[position] == nil {
				selected.Tasks = selected.Tasks.Add(position)
			}
		}
	}
	before := sw.unfinished()
	s.cancel(sw, selected.Tasks)
	return wire.Change{Sweep: sw.status(s.now), Tasks: before - sw.unfinished()}, nil
}

func (s *State) cancel(sw *sweepState, tasks sweep.Spans) {
	s.write(ledger.Record{Cancel: &ledger.Selection{Sweep: sw.id, Tasks: tasks}})
	for _, lease := range inOrder(sw.leases) {
		s.killVoid(lease)
	}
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
	limits.Needs = request.Needs.Or(limits.Needs)
	limits.MaxOutput = cmp.Or(request.MaxOutput, limits.MaxOutput)
	if err := s.readmit(sw, limits, request.Pools); err != nil {
		return wire.Change{}, err
	}
	before := sw.unfinished()
	s.write(ledger.Record{Retry: selected})
	if hold := sw.hold.Hold; before == 0 || hold == sweep.Released || hold == sweep.Failing {
		s.setHold(sw, sweep.Released, "") // which also starts a new count of failures
	}
	for _, span := range selected.Tasks {
		if first := sw.tasks.find(span, statesOf(doomed)); first < span.End && sw.unfinished() == before {
			return wire.Change{}, fmt.Errorf("task %d cannot run: %s; retry that, and this follows by itself", sw.rows.Index(first), sw.explain(first))
		}
	}
	return wire.Change{Sweep: sw.status(s.now), Tasks: sw.unfinished() - before}, nil
}

// readmit gives a sweep new limits. It stays with its pools and accounts unless others are named.
func (s *State) readmit(sw *sweepState, limits sweep.Limits, pools []string) (err error) {
	if err := sw.checkWhole(); err != nil {
		return err
	}
	terms := ledger.Terms{Limits: limits, Accounts: sw.terms.Accounts}
	if len(pools) > 0 {
		limits.Pools, limits.Labels = pools, nil
		if terms, err = s.cluster.terms(limits); err != nil {
			return err
		}
	} else if s.cluster.allowed(terms)&^placement.ByHand == 0 {
		return fmt.Errorf("sweep %d was submitted to %s, which this server does not use: "+
			"start it that way with `scaler up`, or move the sweep with `scaler retry %[1]d --pool %[3]s`",
			sw.id, accountsText(terms.Accounts), s.cluster.Pools[0].Name)
	}
	if err := s.cluster.admit(terms, &sw.classes, partners(sw, sw.leader())); err != nil {
		return err
	}
	s.write(ledger.Record{Amend: &ledger.Amend{Sweep: sw.id, Terms: terms}})
	return nil
}

func accountsText(accounts map[string]string) string {
	var parts []string
	for _, pool := range slices.Sorted(maps.Keys(accounts)) {
		account := "the default account"
		if accounts[pool] != "" {
			account = "account " + accounts[pool]
		}
		parts = append(parts, "pool "+pool+" under "+account)
	}
	return strings.Join(parts, " and ")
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
		if err := s.readmit(sw, sw.terms.Limits, nil); err != nil {
			return wire.Sweep{}, err
		}
		s.setHold(sw, sweep.Released, "")
	}
	return sw.status(s.now), nil
}

// Remove deletes a sweep with its rows, output and environment.
func (s *State) Remove(request wire.RemoveRequest) (wire.None, error) {
	sw := s.sweeps[request.Sweep]
	if sw == nil { // it has been asked before
		return wire.None{}, nil
	}
	for _, next := range sw.dependants {
		if next.unfinished() > 0 && next.leader() == sw {
			return wire.None{}, fmt.Errorf("sweep %s follows sweep %s to its nodes, and may need it to run again: cancel %[1]s first", next.handle(), sw.handle())
		}
	}
	if n := sw.unfinished(); n > 0 && !request.Force {
		return wire.None{}, fmt.Errorf("sweep %s has %s: cancel it first, or add --force", sw.handle(), units.Count(n, "unfinished task"))
	}
	s.remove(sw)
	return wire.None{}, nil
}

func (s *State) remove(sw *sweepState) {
	if sw.unfinished() > 0 {
		s.cancel(sw, sw.rows.All())
	}
	s.write(ledger.Record{Remove: &ledger.Selection{Sweep: sw.id}})
	s.outcome.Freed += sw.tasks.counts[sweep.Done] + sw.tasks.counts[sweep.Failed]
	if s.outcome.Discards = append(s.outcome.Discards, sw.keys...); sw.spec.Objects != "" && sw.spec.Owner == "" {
		s.outcome.Discards = append(s.outcome.Discards, sw.spec.Objects)
	}
}

// PausePoolByName pauses or resumes a pool for the user. Resuming also takes back its bad nodes.
func (s *State) PausePoolByName(request wire.PauseRequest) (wire.None, error) {
	if s.cluster.bit(request.Name) == placement.ByHand && request.Name != ManualPool {
		return wire.None{}, s.cluster.errNoPool(request.Name)
	}
	pause := ledger.PoolPause{Pool: request.Name}
	switch {
	case request.Paused:
		pause.Reason = "the user asked for it"
	case s.closing:
		return wire.None{}, wire.ErrClosing
	default:
		s.pardon(func(node badNode) bool { return node.Pool == request.Name })
	}
	s.PausePool(pause)
	return wire.None{}, nil
}

// Close refuses new work and ends dispatch, for good.
func (s *State) Close() { s.closing = true }

// StopSweeps holds the unfinished sweeps, so that a server started for other work leaves them be.
func (s *State) StopSweeps() {
	for _, sw := range inOrder(s.sweeps) {
		if sw.hold.Hold == sweep.Released && sw.unfinished() > 0 {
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
func (s *State) PlanMove(to Cluster) (move func(), err error) {
	var moves []ledger.Amend
	for _, sw := range inOrder(s.active) {
		terms, err := to.terms(sw.terms.Limits)
		if err == nil {
			err = to.admit(terms, &sw.classes, nil)
		}
		if err != nil {
			return nil, fmt.Errorf("sweep %d is unfinished, and with these settings %w", sw.id, err)
		}
		moves = append(moves, ledger.Amend{Sweep: sw.id, Terms: terms})
	}
	return func() {
		for _, terms := range moves {
			s.write(ledger.Record{Amend: &terms})
		}
	}, nil
}

// ForgivePools resumes the pools that were paused because their pilots failed.
func (s *State) ForgivePools() {
	for _, pool := range s.cluster.Pools {
		if s.pauses[pool.Name].Broken {
			s.PausePool(ledger.PoolPause{Pool: pool.Name})
		}
	}
}
