package autoscaler

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/time/rate"

	"scaler/adapters"
	"scaler/internal/units"
	"scaler/queue/state"
	"scaler/queue/sweep"
)

const (
	// After a reason to hurry, the gap between polls starts at this part of the usual one, and doubles.
	hurryDivisor = 32
	// pollBurst is how many polls may be made ahead of the usual rate, however many reasons there are.
	pollBurst = 24
	// ghostWait is how long after a failed submission its job may still appear.
	ghostWait = 10 * time.Second
	// cancelWait is how long a job may outlast its pilots' farewell, or a cancellation, before another.
	cancelWait = 5 * time.Second
	// joinWait is how long a job may run before its pilot has joined.
	joinWait = 15 * time.Minute
)

// poller times the calls to a scheduler.
type poller struct {
	polling, cancelling bool
	nextPoll            time.Time
	gap                 time.Duration
	polls               *rate.Limiter
	pollTrouble         string
}

// hurry brings the next poll forward, since a job is likely to change.
func (s *scheduler) hurry() {
	s.gap = s.adapter.PollInterval() / hurryDivisor
	if soon := time.Now().Add(s.gap); s.nextPoll.IsZero() || soon.Before(s.nextPoll) {
		s.nextPoll = soon
	}
}

func (s *scheduler) pollIfDue(ctx context.Context) (wait time.Duration) {
	var jobs []*job
	var refs []adapters.Job
	for _, j := range s.jobs {
		if !j.unsent {
			jobs, refs = append(jobs, j), append(refs, j.Job)
		}
	}
	if len(jobs) == 0 {
		s.nextPoll, s.pollTrouble = time.Time{}, ""
	}
	if wait := time.Until(s.nextPoll); wait > 0 {
		return wait
	}
	if s.polling || len(jobs) == 0 || !s.polls.Allow() && !s.scaler.closing {
		return tick
	}
	began := time.Now()
	s.polling, s.nextPoll = true, time.Time{}
	s.scaler.background(func() func() {
		statuses, err := s.adapter.List(ctx, refs)
		return func() {
			s.polling, s.pollTrouble = false, ""
			if err != nil { // which proves nothing about any job
				s.log.Warn("cannot list jobs", "error", err)
				s.pollTrouble = err.Error()
			} else {
				s.reconcile(jobs, statuses, began)
			}
			s.scheduleNext()
		}
	})
	return tick
}

func (s *scheduler) scheduleNext() {
	usual := s.adapter.PollInterval()
	settled, cutOff := true, false
	for _, j := range s.jobs {
		settled, cutOff = settled && j.any(isHeard), cutOff || j.any(isCutOff)
	}
	switch {
	case !s.nextPoll.IsZero(): // hurried while this poll ran
		return
	case settled:
		s.gap = usual
	case s.scaler.closing || cutOff: // tasks wait on the answer, for an ack deadline at most
		s.gap = min(2*s.gap, usual/(hurryDivisor/4))
	default:
		s.gap = min(2*s.gap, usual)
	}
	s.nextPoll = time.Now().Add(s.gap)
}

func (s *scheduler) reconcile(jobs []*job, statuses map[string]adapters.Status, began time.Time) {
	s.scaler.do(func(st *state.State) { // a quick pilot may have come and gone since the last plan
		for _, j := range jobs {
			for _, pilot := range j.pilots {
				pilot.Pilot = st.Pilot(pilot.ID)
				if j.observe(pilot) {
					s.hurry()
				}
			}
		}
	})
	for _, j := range jobs {
		status, listed := statuses[j.Name]
		if listed && j.ID == "" {
			s.confirm(j, status.ID)
		}
		if j.sightings++; status.State != j.status.State {
			j.since, j.sightings = began, 1
		}
		if j.status = status; listed && (status.State == adapters.Pending || status.State == adapters.Stuck) {
			j.waited = began
		}
		switch {
		case !listed:
			s.missing(j)
		case status.State == adapters.Ending && j.all(isCutOff): // an epilogue can take minutes
			s.ended(j, status.Detail)
		case status.State.Over():
			s.ended(j, status.Detail)
			s.forget(j)
		default:
			j.listed, j.misses = began, 0
			s.checkProgress(j)
		}
	}
}

// checkProgress gives up on pilots that will never join. Schedulers show a reason for a moment by mistake, so it must repeat.
func (s *scheduler) checkProgress(j *job) {
	if !j.any(isPending) {
		return
	}
	waiting, pool := j.status.State == adapters.Pending, j.pool
	switch {
	case j.status.State == adapters.Stuck && j.sightings >= 2:
		pool.pause(fmt.Sprintf("job %s can never start, and was withdrawn: %s", j.ID, j.status.Detail))
	case waiting && pool.Oversized != "" && j.sightings >= 3:
		pool.pause(fmt.Sprintf("job %s (%s) was withdrawn, as %s", j.ID, j.status.Detail, pool.Oversized))
	case waiting && time.Since(j.requested()) > pool.PendingTimeout:
		trouble := fmt.Sprintf("job %s was withdrawn after waiting for %s (pending_timeout): %s", j.ID, units.FormatDuration(pool.PendingTimeout), j.status.Detail)
		s.withdraw(j, trouble)
	case j.status.State == adapters.Running && time.Since(j.since) > joinWait:
		j.crashed = true
		s.withdraw(j, fmt.Sprintf("job %s ran for %s, and its pilot never joined:\n%s", j.ID, joinWait, logTail(s.scaler.Jobs.Log(j.pilots[0].ID))))
	}
}

func (s *scheduler) withdraw(j *job, trouble string) {
	for _, pilot := range j.pilots {
		if isPending(pilot) {
			s.scaler.endPilot(pilot.ID, sweep.Interrupted, trouble)
		}
	}
	j.pool.failedToStart(j, trouble)
}

// missing handles a job that a good poll did not show. Schedulers forget ended jobs, but they also
// leave live ones out by mistake, so one miss decides nothing and a connected pilot overrules any.
func (s *scheduler) missing(j *job) {
	j.misses++
	switch health := &j.pool.health; {
	case j.any(isHeard):
	case j.ID == "":
		if j.misses >= 2 && time.Since(j.changed) >= ghostWait {
			if j.submitError != nil && health.setback(&health.refusals, j.requested(), j.submitError.Error()) {
				j.pool.pause(fmt.Sprintf("submissions failed %d times in a row: %v", maxSetbacks, j.submitError))
			}
			s.forget(j)
		}
	case j.all(isOver):
		if j.all(hasLeft) || !j.cancelled.IsZero() {
			s.forget(j)
		}
	case j.misses >= 2:
		s.ended(j, "no longer listed") // it is cancelled next, and forgotten after one more miss
	}
}

// ended gives up the pilots of a job that has ended before they did.
func (s *scheduler) ended(j *job, how string) {
	ending := sweep.Lost
	if j.status.State == adapters.Preempted {
		ending = sweep.Interrupted
	}
	for _, pilot := range j.pilots {
		s.scaler.endPilot(pilot.ID, ending, fmt.Sprintf("the job of pilot %s on %s ended (%s)", pilot.ID, pilot.Node, how))
	}
	if j.all(isPending) && j.status.State != adapters.Preempted {
		j.crashed = true
		j.pool.failedToStart(j, fmt.Sprintf("job %s ended (%s) before its pilot joined:\n%s", j.ID, how, logTail(s.scaler.Jobs.Log(j.pilots[0].ID))))
	}
}

// cancelEnded cancels the jobs whose pilots have all been withdrawn or given up. One whose pilots
// left in good order gets a moment to end by itself.
func (s *scheduler) cancelEnded(ctx context.Context) {
	if s.cancelling {
		return
	}
	var refs []adapters.Job
	for _, j := range s.jobs {
		if !j.all(isOver) || j.ID == "" {
			continue
		}
		first := j.cancelled.IsZero() && !j.all(hasLeft)
		lingers := j.status.State != adapters.Ending && j.listed.Sub(j.changed) >= cancelWait && j.listed.Sub(j.cancelled) >= cancelWait
		if first || lingers {
			refs, j.cancelled = append(refs, j.Job), time.Now()
		}
	}
	if len(refs) == 0 {
		return
	}
	s.cancelling = true
	s.scaler.background(func() func() {
		err := s.adapter.Cancel(ctx, refs)
		return func() {
			s.cancelling = false
			if err != nil { // the next poll shows whether to try again
				s.log.Warn("cannot cancel jobs", "error", err)
			}
		}
	})
}
