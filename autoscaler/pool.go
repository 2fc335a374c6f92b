package autoscaler

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"scaler/adapters"
	"scaler/queue/ledger"
	"scaler/queue/state"
	"scaler/queue/wire"
)

// pool is a Pool with how its jobs have fared.
type pool struct {
	Pool
	scheduler *scheduler
	log       hclog.Logger
	health    health
}

func (p *pool) failedToStart(j *job, trouble string) {
	p.log.Warn("a pilot failed to start", "name", j.Name, "trouble", trouble)
	if p.health.setback(&p.health.crashes, j.requested(), trouble) {
		p.pause(fmt.Sprintf("pilots failed to start %d times in a row; %s", maxSetbacks, trouble))
	}
}

// misfit keeps the pool from buying useless pilots without end.
func (p *pool) misfit(pilot ledger.Pilot, reason string) {
	trouble := fmt.Sprintf("pilot %s was of no use: %s", pilot.ID, reason)
	if p.health.setback(&p.health.misfits, pilot.Requested, trouble) {
		p.pause(fmt.Sprintf("its pilots ran no task %d times in a row; %s", maxSetbacks, trouble))
	}
}

// pause stops the pool from growing. The next plan withdraws its pending jobs.
func (p *pool) pause(reason string) {
	p.log.Error("pausing the pool", "reason", reason)
	p.scheduler.scaler.do(func(s *state.State) { s.PausePool(ledger.PoolPause{Pool: p.Name, Reason: reason, Broken: true}) })
	p.health = health{lastSetback: time.Now()} // whoever resumes it gets a fresh start
}

// status describes the pool, adding the scheduler's reasons to the planner's.
func (p *pool) status(reason string) wire.Pool {
	pending := map[string]int{}
	for _, j := range p.scheduler.jobs {
		if j.pool == p && j.any(isPending) && j.status.State == adapters.Pending {
			pending[j.status.Detail] += len(j.pilots)
		}
	}
	parts := []string{reason}
	for _, detail := range slices.Sorted(maps.Keys(pending)) {
		parts = append(parts, fmt.Sprintf("%d pending (%s)", pending[detail], detail))
	}
	status := p.Status()
	status.Reason, status.Trouble = strings.Join(parts, "; "), cmp.Or(p.scheduler.pollTrouble, p.health.trouble)
	return status
}
