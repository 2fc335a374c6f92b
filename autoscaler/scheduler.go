package autoscaler

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"

	"scaler/adapters"
	"scaler/queue/ledger"
	"scaler/queue/state"
	"scaler/queue/sweep"
)

// A shared scheduler gets a burst of submissions at once, and then a few a second.
const (
	submitBurst = 20
	submitRate  = 5
)

// scheduler keeps the jobs of all its pools in step with their pilots. This file submits them; poll.go follows them.
type scheduler struct {
	scaler  *Autoscaler
	adapter adapters.Adapter
	log     hclog.Logger

	jobs        map[string]*job // by name
	unsubmitted []*job
	submitting  bool
	submissions *rate.Limiter
	poller
}

func newScheduler(scaler *Autoscaler, name string) *scheduler {
	s := &scheduler{scaler: scaler, adapter: scaler.Adapters[name], log: scaler.Log.With("scheduler", name), jobs: map[string]*job{}}
	s.submissions, s.polls = rate.NewLimiter(rate.Inf, 0), rate.NewLimiter(rate.Inf, 0)
	if usual := s.adapter.PollInterval(); usual >= adapters.SharedPoll {
		s.submissions, s.polls = rate.NewLimiter(submitRate, submitBurst), rate.NewLimiter(rate.Every(usual), pollBurst)
	}
	return s
}

func (s *scheduler) enqueue(p *pool, pilots []ledger.Pilot, exclude []string) {
	j := &job{Job: adapters.Job{Name: pilots[0].JobName}, pool: p, unsent: true, exclude: exclude}
	for _, pilot := range pilots {
		j.observe(state.PilotView{Pilot: pilot})
	}
	s.jobs[j.Name] = j
	s.unsubmitted = append(s.unsubmitted, j)
}

func (s *scheduler) observe(p *pool, pilot state.PilotView) {
	j := s.jobs[pilot.JobName]
	if j == nil { // from an earlier server
		j = &job{Job: adapters.Job{Name: pilot.JobName, ID: pilot.JobID}, pool: p, changed: time.Now()}
		s.jobs[j.Name] = j
		s.hurry()
	}
	if j.observe(pilot) {
		s.hurry()
	}
}

// tend starts whatever commands are due, and returns how soon it should be called again.
func (s *scheduler) tend(ctx context.Context) time.Duration {
	s.submitNext(ctx)
	s.cancelEnded(ctx)
	return s.pollIfDue(ctx)
}

// submitNext submits jobs one at a time, so that a scheduler in trouble gets one, not all.
func (s *scheduler) submitNext(ctx context.Context) {
	for !s.submitting && len(s.unsubmitted) > 0 && s.scaler.queueError == nil {
		j := s.unsubmitted[0]
		if !j.any(isPending) {
			s.unsubmitted = s.unsubmitted[1:]
			s.forget(j)
			continue
		}
		if !s.submissions.Allow() {
			return
		}
		s.unsubmitted, s.submitting = s.unsubmitted[1:], true
		request, parts := s.scaler.Jobs.Request(j.pool.Pool, j.pilots[0].Job, j.Name, j.ids())
		request.Exclude = j.exclude
		s.scaler.background(func() func() {
			id, err := s.submit(ctx, request, parts)
			return func() {
				s.submitting, j.unsent, j.changed = false, false, time.Now()
				s.submitted(j, id, err)
				s.submitNext(ctx)
			}
		})
	}
}

func (j *job) ids() (ids []string) {
	for _, pilot := range j.pilots {
		ids = append(ids, pilot.ID)
	}
	return ids
}

func (s *scheduler) submit(ctx context.Context, request adapters.Request, parts []adapters.Request) (string, error) {
	for _, part := range parts {
		if err := adapters.WriteScript(part); err != nil {
			return "", err
		}
	}
	if err := s.scaler.Queue.Confirm(); err != nil { // a successor gives up on a job that it does not see soon
		return "", err
	}
	id, err := s.adapter.Submit(ctx, request)
	if errors.Is(err, adapters.ErrRejected) && request.Exclude != nil { // it knows the nodes by other names, or has no others
		request.Exclude = nil
		return s.adapter.Submit(ctx, request)
	}
	return id, err
}

func (s *scheduler) submitted(j *job, id string, err error) {
	if err == nil {
		s.log.Info("submitted", "name", j.Name, "job", id)
		s.confirm(j, id)
		s.hurry()
		return
	}
	s.log.Warn("submission failed", "name", j.Name, "error", err)
	j.pool.health.trouble = err.Error()
	s.unsubmitted = slices.DeleteFunc(s.unsubmitted, func(waiting *job) bool {
		if waiting.pool == j.pool {
			s.forget(waiting)
		}
		return waiting.pool == j.pool
	})
	switch asked := j.pilots[0].Job; {
	case errors.Is(err, adapters.ErrRejected) && !j.pool.health.fullSize && (asked.Cut == ledger.ToWork || !asked.Asked.Equal(j.pool.Size)):
		j.pool.health.fullSize, j.pool.health.trouble = true, "" // the site may have a minimum
		s.forget(j)
	case errors.Is(err, adapters.ErrRejected):
		j.pool.pause(err.Error())
		s.forget(j)
	case errors.Is(err, adapters.ErrLimit):
		j.pool.health.notBefore = time.Now().Add(limitWait)
		s.forget(j)
	default:
		j.submitError = err // the job may exist all the same, so it counts until polls say otherwise
		s.hurry()
	}
}

func (s *scheduler) confirm(j *job, id string) {
	j.ID = id
	s.scaler.do(func(st *state.State) {
		for _, pilot := range j.pilots {
			st.SetJobID(pilot.ID, id)
		}
	})
	health := &j.pool.health
	if health.refusals = 0; health.crashes+health.misfits == 0 {
		health.trouble = ""
	}
}

// forget lets go of a job that holds no node.
func (s *scheduler) forget(j *job) {
	delete(s.jobs, j.Name)
	j.tidy(s.scaler.Jobs.Log)
	for _, pilot := range j.pilots {
		s.scaler.endPilot(pilot.ID, sweep.Lost, "its pilot's job is gone")
		s.scaler.do(func(st *state.State) { st.Forget(pilot.ID, j.lastUnstarted()) })
	}
}
