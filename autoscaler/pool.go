package autoscaler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"scaler/adapters"
	"scaler/queue/ledger"
	"scaler/queue/state"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

// pool keeps one pool's jobs in step with its pilots. This file submits them; poll.go follows them.
type pool struct {
	Pool
	scaler  *Autoscaler
	adapter adapters.Adapter
	log     hclog.Logger
	health  health

	jobs        map[string]*job // by pilot
	unsubmitted []*job
	submitting  bool
	poller
}

// job is what has been learnt of a pilot's job since this server started.
type job struct {
	pilot state.PilotView
	// unsent holds until the submission has returned. Polls say nothing about such a job.
	unsent      bool
	exclude     []string
	submitError error
	// changed is when it was submitted, or when its pilot last ended or lost its connection.
	changed time.Time
	// listed is when the last poll that showed it alive began, and misses counts those since.
	listed    time.Time
	misses    int
	status    adapters.Status
	cancelled time.Time
	crashed   bool // it ended before its pilot joined
}

func (j *job) ref() adapters.Job { return adapters.Job{Name: j.pilot.JobName, ID: j.pilot.JobID} }

func (p *pool) enqueue(pilot ledger.Pilot, exclude []string) {
	j := &job{pilot: state.PilotView{Pilot: pilot}, unsent: true, exclude: exclude}
	p.jobs[pilot.ID] = j
	p.unsubmitted = append(p.unsubmitted, j)
}

// tend starts whatever commands are due, and returns how soon it should be called again.
func (p *pool) tend(ctx context.Context) time.Duration {
	for _, pilot := range p.scaler.pilots {
		if pilot.Pool == p.Name && pilot.JobName != "" {
			p.observe(pilot)
		}
	}
	p.submitNext(ctx)
	p.cancelEnded(ctx)
	return p.pollIfDue(ctx)
}

func (p *pool) observe(pilot state.PilotView) {
	j := p.jobs[pilot.ID]
	if j == nil { // from an earlier server
		j = &job{pilot: pilot, changed: time.Now()}
		p.jobs[pilot.ID] = j
		p.hurry()
	}
	if j.pilot.Joined.IsZero() && !pilot.Joined.IsZero() {
		p.health.crashes, p.health.trouble = 0, ""
	}
	if pilot.Used && !j.pilot.Used {
		p.health.misfits = 0
	}
	if (pilot.Phase == ledger.Ended && j.pilot.Phase != ledger.Ended) || (j.pilot.Connected && !pilot.Connected) {
		j.changed = time.Now()
		p.hurry()
	}
	j.pilot = pilot
}

// submitNext submits jobs one at a time, so that a scheduler in trouble gets one, not all.
func (p *pool) submitNext(ctx context.Context) {
	for !p.submitting && len(p.unsubmitted) > 0 && p.scaler.queueError == nil {
		j := p.unsubmitted[0]
		p.unsubmitted = p.unsubmitted[1:]
		if j.pilot.Phase != ledger.Pending {
			p.forget(j)
			continue
		}
		request := p.Request()
		request.Name, request.Exclude = j.pilot.JobName, j.exclude
		request.Argv, request.Log = p.scaler.PilotArgv(j.pilot.ID, p.Pool), p.scaler.PilotLog(j.pilot.ID)
		p.submitting = true
		p.scaler.background(func() func() {
			id, err := p.adapter.Submit(ctx, request)
			if errors.Is(err, adapters.ErrRejected) && request.Exclude != nil { // it knows the nodes by other names, or has no others
				request.Exclude = nil
				id, err = p.adapter.Submit(ctx, request)
			}
			return func() {
				p.submitting, j.unsent, j.changed = false, false, time.Now()
				p.submitted(j, id, err)
				p.submitNext(ctx)
			}
		})
	}
}

func (p *pool) submitted(j *job, id string, err error) {
	p.hurry()
	if err == nil {
		p.log.Info("submitted", "pilot", j.pilot.ID, "job", id)
		p.confirm(j, id)
		return
	}
	p.log.Warn("submission failed", "pilot", j.pilot.ID, "error", err)
	p.health.trouble = err.Error()
	for _, waiting := range p.unsubmitted {
		p.forget(waiting)
	}
	p.unsubmitted = nil
	switch {
	case errors.Is(err, adapters.ErrRejected):
		p.pause(err.Error())
		p.forget(j)
	case errors.Is(err, adapters.ErrLimit):
		p.health.notBefore = time.Now().Add(limitWait)
		p.forget(j)
	default:
		j.submitError = err // the job may exist all the same, so it counts until polls say otherwise
	}
}

func (p *pool) confirm(j *job, id string) {
	j.pilot.JobID = id
	p.scaler.do(func(s *state.State) { s.SetJobID(j.pilot.ID, id) })
	if p.health.refusals = 0; p.health.crashes+p.health.misfits == 0 {
		p.health.trouble = ""
	}
}

// forget lets go of a job that holds no node.
func (p *pool) forget(j *job) {
	delete(p.jobs, j.pilot.ID)
	p.scaler.endPilot(j.pilot.ID, sweep.Lost, "its pilot's job is gone")
	p.scaler.do(func(s *state.State) { s.Forget(j.pilot.ID) })
}

// misfit keeps the pool from buying useless pilots without end.
func (p *pool) misfit(release Action) {
	trouble := fmt.Sprintf("pilot %s was of no use: %s", release.Pilot, release.Reason)
	if j := p.jobs[release.Pilot]; j != nil && p.health.setback(&p.health.misfits, j.pilot.Requested, trouble) {
		p.pause(fmt.Sprintf("its pilots ran no task %d times in a row; %s", maxSetbacks, trouble))
	}
}

func (p *pool) pause(reason string) {
	p.log.Error("pausing the pool", "reason", reason)
	p.scaler.do(func(s *state.State) { s.PausePool(ledger.PoolPause{Pool: p.Name, Reason: reason, Broken: true}) })
	p.health = health{lastSetback: time.Now()} // whoever resumes it gets a fresh start
}

// status describes the pool, adding the scheduler's reasons to the planner's.
func (p *pool) status(reason string) wire.Pool {
	pending := map[string]int{}
	for _, j := range p.jobs {
		if j.pilot.Phase == ledger.Pending && j.status.State == adapters.Pending {
			pending[j.status.Detail]++
		}
	}
	parts := []string{reason}
	for _, detail := range slices.Sorted(maps.Keys(pending)) {
		parts = append(parts, fmt.Sprintf("%d pending (%s)", pending[detail], detail))
	}
	status := p.Status()
	status.Reason, status.Trouble = strings.Join(parts, "; "), p.trouble()
	return status
}

func (p *pool) trouble() string { return cmp.Or(p.pollTrouble, p.health.trouble) }
