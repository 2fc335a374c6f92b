package autoscaler

import (
	"fmt"
	"time"

	"scaler/queue/ledger"
	"scaler/queue/state"
	"scaler/queue/wire"
)

// charged is the cores that a job may be billed for. Until a site is seen to share nodes, it may hand out whole ones.
func (p *poolPlan) charged(asked int) float64 {
	if p.Sharing != wire.SharedNodes {
		return float64(max(asked, p.NodeCPUs))
	}
	return float64(min(max(asked, p.NodeCPUs), (asked+wire.MaxRounding-1)/wire.MaxRounding*wire.MaxRounding))
}

// reserved is the core-hours that a pilot costs if nobody ever ends its job.
func (p *planner) reserved(pilot *state.PilotView) float64 {
	pool := p.byName[pilot.Pool]
	switch {
	case pool == nil || byHand(pilot):
		return 0
	case pilot.Joined.IsZero():
		return pool.charged(pilot.Asked.CPUs) * pilot.Walltime.Hours()
	}
	return float64(pilot.Size.CPUs) * pilot.Walltime.Hours()
}

func (p *planner) countBudget() {
	b := &p.decision.Budget
	b.Limit, b.Spent = p.Policy.Budget, p.Spent-p.Policy.SpentBefore
	for i := range p.Pilots {
		b.Reserved += p.reserved(&p.Pilots[i])
	}
}

// enforceBudget gives up the jobs that were submitted under a larger budget, or none, and do not fit this one.
func (p *planner) enforceBudget() {
	left := p.Policy.Budget - p.decision.Budget.Spent
	p.dismiss(func(pilot *state.PilotView) string {
		const rounding = 1e-9
		if p.Policy.Budget == 0 || byHand(pilot) {
			return ""
		} else if cost := p.reserved(pilot); pilot.Walltime > 0 && cost <= left+rounding {
			left -= cost
			return ""
		}
		return "its walltime could take more than --max-core-hours leaves"
	})
}

// affords reports whether the budget has room for a whole job of the pool.
func (p *planner) affords(pool *poolPlan) bool {
	return pool.charged(pool.Size.CPUs)*pool.Walltime.Hours() <= p.decision.Budget.Left()
}

// reserve books a job's whole walltime, and reports whether there was enough. A pool's only job is cut short to fit.
func (p *planner) reserve(pool *poolPlan, job *ledger.Job, shortest time.Duration) bool {
	cores := pool.charged(job.Asked.CPUs) * float64(pool.NodesPerJob)
	if p.Policy.Budget > 0 {
		const longest = 100_000 // hours
		affordable := time.Duration(min(p.decision.Budget.Left()/cores, longest) * float64(time.Hour))
		if pool.Queues {
			affordable = affordable.Truncate(time.Minute) // schedulers round up
		}
		if job.Walltime == 0 || job.Walltime > affordable {
			if pool.jobs+pool.requested > 0 || affordable < max(time.Second, shortest+shortest/10+pool.Boot) {
				return false
			}
			job.Walltime, job.Cut = affordable, ledger.ToBudget
		}
	}
	p.decision.Budget.Reserved += cores * job.Walltime.Hours()
	return true
}

func (p *planner) budgetText() string {
	b := p.decision.Budget
	if b.Reserved > 0 {
		return fmt.Sprintf("of %g core-hours (--max-core-hours), %.3g are spent and %.3g reserved for jobs' walltimes", b.Limit, b.Spent, b.Reserved)
	}
	return fmt.Sprintf("%.4g of %g core-hours are spent, and the rest is too little for a pilot: raise it with `scaler up --max-core-hours`", b.Spent, b.Limit)
}
