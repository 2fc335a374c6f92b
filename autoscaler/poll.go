package autoscaler

import (
	"context"
	"fmt"
	"os"
	"time"

	"scaler/adapters"
	"scaler/queue/ledger"
	"scaler/queue/state"
	"scaler/queue/sweep"
)

const (
	// After a reason to hurry, the gap between polls starts at this part of the usual one, and doubles.
	hurryDivisor = 32
	// ghostWait is how long after a failed submission its job may still appear.
	ghostWait = 10 * time.Second
	// cancelWait is how long a job may outlast its pilot's farewell, or a cancellation, before another.
	cancelWait = 5 * time.Second
)

// poller times a pool's calls to the scheduler.
type poller struct {
	polling, cancelling bool
	nextPoll            time.Time
	gap                 time.Duration
	pollTrouble         string
}

// hurry brings the next poll forward, since a job is likely to change.
func (p *pool) hurry() {
	p.gap = p.adapter.PollInterval() / hurryDivisor
	if soon := time.Now().Add(p.gap); p.nextPoll.IsZero() || soon.Before(p.nextPoll) {
		p.nextPoll = soon
	}
}

func (p *pool) pollIfDue(ctx context.Context) (wait time.Duration) {
	var jobs []*job
	var refs []adapters.Job
	for _, j := range p.jobs {
		if !j.unsent {
			jobs, refs = append(jobs, j), append(refs, j.ref())
		}
	}
	if len(jobs) == 0 {
		p.nextPoll, p.pollTrouble = time.Time{}, ""
	}
	if p.polling || len(jobs) == 0 {
		return tick
	}
	if wait := time.Until(p.nextPoll); wait > 0 {
		return wait
	}
	began := time.Now()
	p.polling, p.nextPoll = true, time.Time{}
	p.scaler.background(func() func() {
		statuses, err := p.adapter.List(ctx, refs)
		return func() {
			p.polling, p.pollTrouble = false, ""
			if err != nil { // which proves nothing about any job
				p.log.Warn("cannot list jobs", "error", err)
				p.pollTrouble = err.Error()
			} else {
				p.reconcile(jobs, statuses, began)
			}
			p.scheduleNext()
		}
	})
	return tick
}

func (p *pool) scheduleNext() {
	usual := p.adapter.PollInterval()
	settled := true
	for _, j := range p.jobs {
		settled = settled && j.pilot.Connected && j.pilot.Phase.Joined()
	}
	switch {
	case !p.nextPoll.IsZero(): // hurried while this poll ran
		return
	case settled:
		p.gap = usual
	case p.scaler.closing:
		p.gap = min(2*p.gap, usual/(hurryDivisor/4))
	default:
		p.gap = min(2*p.gap, usual)
	}
	p.nextPoll = time.Now().Add(p.gap)
}

func (p *pool) reconcile(jobs []*job, statuses map[string]adapters.Status, began time.Time) {
	p.scaler.do(func(s *state.State) { // a quick pilot may have come and gone since the last plan
		for _, j := range jobs {
			p.observe(state.PilotView{Pilot: s.Pilot(j.pilot.ID), Connected: j.pilot.Connected, Used: j.pilot.Used})
		}
	})
	for _, j := range jobs {
		status, listed := statuses[j.pilot.JobName]
		if listed && j.pilot.JobID == "" {
			p.confirm(j, status.ID)
		}
		j.status = status
		switch {
		case !listed:
			p.missing(j)
		case status.State.Over():
			p.ended(j, status.Detail)
			p.retire(j)
		default:
			j.listed, j.misses = began, 0
		}
	}
}

// missing handles a job that a good poll did not show. Schedulers forget ended jobs, but they also
// leave live ones out by mistake, so one miss decides nothing and a connected pilot overrules any.
func (p *pool) missing(j *job) {
	j.misses++
	switch {
	case j.pilot.Phase.Joined() && j.pilot.Connected:
	case j.pilot.JobID == "":
		if j.misses >= 2 && time.Since(j.changed) >= ghostWait {
			if j.submitError != nil && p.health.setback(&p.health.refusals, j.pilot.Requested, j.submitError.Error()) {
				p.pause(fmt.Sprintf("submissions failed %d times in a row: %v", maxSetbacks, j.submitError))
			}
			p.forget(j)
		}
	case j.pilot.Phase == ledger.Ended:
		if j.pilot.Left || !j.cancelled.IsZero() {
			p.retire(j)
		}
	case j.misses >= 2:
		p.ended(j, "no longer listed") // it is cancelled next, and retired after one more miss
	}
}

// ended gives up a pilot whose job has ended before it did.
func (p *pool) ended(j *job, how string) {
	ending := sweep.Lost
	if j.status.State == adapters.Preempted {
		ending = sweep.Interrupted
	}
	p.scaler.endPilot(j.pilot.ID, ending, fmt.Sprintf("the job of pilot %s on %s ended (%s)", j.pilot.ID, j.pilot.Node, how))
	if j.pilot.Phase != ledger.Pending {
		return
	}
	j.crashed = true
	trouble := fmt.Sprintf("job %s ended (%s) before its pilot joined:\n%s", j.pilot.JobID, how, logTail(p.scaler.PilotLog(j.pilot.ID)))
	p.log.Warn("a pilot failed to start", "pilot", j.pilot.ID, "trouble", trouble)
	if p.health.setback(&p.health.crashes, j.pilot.Requested, trouble) {
		p.pause(fmt.Sprintf("pilots failed to start %d times in a row; %s", maxSetbacks, trouble))
	}
}

// retire forgets a job that has ended. Its log is kept only if it may explain a failure.
func (p *pool) retire(j *job) {
	if j.pilot.Left || (j.pilot.Joined.IsZero() && !j.crashed) {
		_ = os.Remove(p.scaler.PilotLog(j.pilot.ID)) // a job that never ran has none
	}
	p.forget(j)
}

// cancelEnded cancels the jobs of pilots that have been withdrawn or given up. The job of one that
// left in good order gets a moment to end by itself.
func (p *pool) cancelEnded(ctx context.Context) {
	if p.cancelling {
		return
	}
	var refs []adapters.Job
	for _, j := range p.jobs {
		if j.pilot.Phase != ledger.Ended || j.pilot.JobID == "" {
			continue
		}
		first := j.cancelled.IsZero() && !j.pilot.Left
		lingers := j.status.State != adapters.Ending && j.listed.Sub(j.changed) >= cancelWait && j.listed.Sub(j.cancelled) >= cancelWait
		if first || lingers {
			refs, j.cancelled = append(refs, j.ref()), time.Now()
		}
	}
	if len(refs) == 0 {
		return
	}
	p.cancelling = true
	p.scaler.background(func() func() {
		err := p.adapter.Cancel(ctx, refs)
		return func() {
			p.cancelling = false
			if err != nil { // the next poll shows whether to try again
				p.log.Warn("cannot cancel jobs", "error", err)
			}
		}
	})
}
