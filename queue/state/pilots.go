package state

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"scaler/queue/ledger"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

// ManualPool is the pool of pilots that were started by hand.
const ManualPool = "manual"

func errGivenUp(pilot string) error {
	return fmt.Errorf("the server has given up pilot %s, and its tasks run elsewhere", pilot)
}

func (s *State) update(pilot *pilotState, change func(*ledger.Pilot)) {
	record := pilot.Pilot
	change(&record)
	if record.Phase == ledger.Ended && record.JobName == "" {
		record.Phase = ledger.Gone // there is no job to wait for
	}
	s.write(ledger.Record{Pilot: &record})
}

func (s *State) nextPilotID() string { return "p" + strconv.Itoa(s.lastPilot+1) }

func (s *State) addPilot(pool string, job ledger.Job, jobName string) *pilotState {
	record := ledger.Pilot{ID: s.nextPilotID(), Pool: pool, Size: job.Asked, Job: job, JobName: jobName, Requested: s.now}
	s.write(ledger.Record{Pilot: &record})
	return s.pilots[record.ID]
}

// RequestJob records a pilot for each node of a job that is about to be submitted, under a name with the prefix.
func (s *State) RequestJob(pool string, job ledger.Job, nodes int, jobPrefix string) (pilots []ledger.Pilot) {
	for name := jobPrefix + s.nextPilotID(); len(pilots) < nodes; {
		pilots = append(pilots, s.addPilot(pool, job, name).Pilot)
	}
	return pilots
}

// SetJobID records the scheduler's id for a pilot's job.
func (s *State) SetJobID(id, jobID string) {
	if pilot := s.pilots[id]; pilot != nil && pilot.JobID != jobID {
		s.update(pilot, func(p *ledger.Pilot) { p.JobID = jobID })
	}
}

// Join opens a pilot's session, and orders again whatever the pilot may have missed.
func (s *State) Join(request wire.JoinRequest) (id string, err error) {
	pilot := s.pilots[request.Pilot]
	if request.Pilot == "" {
		pilot = s.manualPilot(request)
	}
	switch {
	case pilot == nil || pilot.Phase >= ledger.Ended:
		return "", errGivenUp(request.Pilot)
	case pilot.Phase == ledger.Pending:
		s.update(pilot, func(p *ledger.Pilot) {
			p.Phase, p.Joined, p.Life = ledger.Running, s.now, request.Life
			p.Started = latest(p.Requested, s.now.Add(-request.Boot))
			p.Instance, p.Node, p.PID, p.Size, p.Pretends = request.Instance, request.Node, request.PID, request.Size, request.Pretends
		})
		s.countKnownMisses(pilot)
	case pilot.Instance != request.Instance:
		return "", fmt.Errorf("pilot %s is already running, on %s", pilot.ID, pilot.Node)
	}
	pilot.session, s.agenda.everyone = request.Session, true
	for _, lease := range inOrder(pilot.leases) {
		if slices.Contains(request.Held, lease.id) {
			s.order(pilot, wire.Order{Renew: lease.id}, nil)
		} else {
			s.deliver(lease)
		}
		s.killVoid(lease)
	}
	if pilot.Phase == ledger.Draining {
		s.order(pilot, wire.Order{Drain: true}, nil)
	}
	return pilot.ID, nil
}

func (s *State) manualPilot(request wire.JoinRequest) *pilotState {
	for _, pilot := range s.pilots {
		if pilot.Instance == request.Instance {
			return pilot
		}
	}
	return s.addPilot(ManualPool, ledger.Job{}, "")
}

func (s *State) killVoid(lease *leaseState) {
	if void := lease.positions(func(held *heldTask) bool { return held.void }); void != nil {
		s.order(lease.pilot, wire.Order{Kill: &wire.Kill{Lease: lease.id, Tasks: void, Ending: sweep.Killed}}, nil)
	}
}

// Disconnect stops sending leases to a pilot until it joins again. It keeps those that it has.
func (s *State) Disconnect(id string) {
	if pilot := s.pilots[id]; pilot != nil {
		pilot.session = ""
	}
}

// Drain tells a running pilot to leave once its tasks have ended.
func (s *State) Drain(id string) {
	if pilot := s.pilots[id]; pilot != nil && pilot.Phase == ledger.Running {
		s.update(pilot, func(p *ledger.Pilot) { p.Phase = ledger.Draining })
		s.order(pilot, wire.Order{Drain: true}, nil)
	}
}

// Stop tells a pilot to interrupt its tasks and leave, and reports whether it is listening.
func (s *State) Stop(id string) bool {
	pilot := s.pilots[id]
	if pilot == nil || pilot.session == "" {
		return false
	}
	s.Drain(id)
	s.order(pilot, wire.Order{Stop: true}, nil)
	return true
}

// End gives a pilot up. The attempts that it holds end as given, and most are queued again.
func (s *State) End(id string, ending sweep.Ending, reason string) {
	pilot := s.pilots[id]
	if pilot == nil || pilot.Phase >= ledger.Ended {
		return
	}
	if ending == sweep.Lost && pilot.Life > 0 && s.now.Sub(pilot.Joined) > pilot.Life {
		ending = sweep.Interrupted // walltime spends no rerun, but how long the tasks ran is not known
	}
	for _, lease := range inOrder(pilot.leases) {
		var results []sweep.Result
		for held := range lease.holding {
			results = append(results, sweep.Result{Task: held.position, Ending: ending, Reason: reason, Runtime: s.now.Sub(lease.granted)})
		}
		s.recordResults(lease, results)
	}
	s.update(pilot, func(p *ledger.Pilot) { p.Phase = ledger.Ended })
}

// Forget records that an ended pilot's job no longer holds a node, and when it was last known not to have started.
func (s *State) Forget(id string, unstarted time.Time) {
	if pilot := s.pilots[id]; pilot != nil && pilot.Phase == ledger.Ended {
		s.update(pilot, func(p *ledger.Pilot) {
			if p.Phase = ledger.Gone; p.Joined.IsZero() {
				p.Started = latest(p.Requested, unstarted)
			}
		})
	}
}

func latest(a, b time.Time) time.Time { return slices.MaxFunc([]time.Time{a, b}, time.Time.Compare) }

// Pilot returns what is recorded of a pilot. It is Gone if unknown.
func (s *State) Pilot(id string) ledger.Pilot {
	if pilot := s.pilots[id]; pilot != nil {
		return pilot.Pilot
	}
	return ledger.Pilot{ID: id, Phase: ledger.Gone}
}

// PausePool records that a pool must not grow or, with no reason, that it may.
func (s *State) PausePool(pause ledger.PoolPause) {
	if current := s.pauses[pause.Pool]; current.Reason != pause.Reason {
		s.write(ledger.Record{Pause: &pause})
	}
}

// idleFor is how long the pilot has held no task.
func (p *pilotState) idleFor(now time.Time) time.Duration {
	if len(p.leases) > 0 {
		return 0
	}
	return now.Sub(p.idleSince)
}
