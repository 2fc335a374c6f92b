package autoscaler

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"scaler/internal/units"
	"scaler/queue/ledger"
	"scaler/queue/placement"
)

// lastCall is how long before its nodes are taken away a pool stops starting pilots.
const lastCall = 5 * time.Second

// poolPlan is a pool's part of a plan.
type poolPlan struct {
	*Pool
	bit    placement.PoolSet
	paused bool
	// Its jobs in all, the pending ones, those without an id, and those that the plan keeps.
	jobs, pending, unconfirmed, kept int
	// imagined pilots are wanted within the limits, requested ones can be asked for now, and short more are wanted.
	imagined, requested int
	short               float64
	exclude             map[string]bool
}

// hasRoom reports whether the pool's own limit allows another job.
func (p *poolPlan) hasRoom() bool { return p.kept+p.imagined+p.NodesPerJob <= p.MaxNodes }

// surveyPools lists the pools, the smallest node first.
func (p *planner) surveyPools() {
	byName := map[string]*poolPlan{}
	for i := range p.Policy.Pools {
		pool := &poolPlan{Pool: &p.Policy.Pools[i], bit: 1 << i, exclude: map[string]bool{}}
		pool.paused = p.Pauses[pool.Name].Reason != ""
		p.pools, byName[pool.Name] = append(p.pools, pool), pool
	}
	slices.SortStableFunc(p.pools, func(a, b *poolPlan) int { return a.Size.Compare(b.Size) })
	for i := range p.Pilots {
		pilot := &p.Pilots[i]
		pool := byName[pilot.Pool]
		if pool == nil || byHand(pilot) {
			continue
		}
		if pool.jobs++; pilot.Phase == ledger.Pending {
			if pool.pending++; pilot.JobID == "" {
				pool.unconfirmed++
			}
		}
	}
	for _, pilot := range p.kept {
		if !byHand(pilot) {
			byName[pilot.Pool].kept++
		}
	}
}

// smallest returns the pool of a set that has the smallest node.
func (p *planner) smallest(set placement.PoolSet) *poolPlan {
	for _, pool := range p.pools {
		if set&pool.bit != 0 {
			return pool
		}
	}
	return nil
}

// neediest returns the waiting tasks with the best claim to a new pilot, and the pool for it.
func (p *planner) neediest() (best *placement.Demand, kind *placement.Kind, pool *poolPlan) {
	var open placement.PoolSet
	for _, pool := range p.pools {
		if !pool.paused && pool.hasRoom() {
			open |= pool.bit
		}
	}
	served := func(k *placement.Kind) int {
		if k.Served {
			return 1
		}
		return 0
	}
	for d, k := range p.Backlog.Waiting {
		if k.Pools&open&^d.Closed != 0 && (best == nil || cmp.Or(
			cmp.Compare(best.Priority, d.Priority), served(k)-served(kind), k.Pools.Count()-kind.Pools.Count(), d.Cores-best.Cores) < 0) {
			best, kind = d, k
		}
	}
	if best == nil {
		return nil, nil, nil
	}
	return best, kind, p.smallest(kind.Pools & open &^ best.Closed)
}

// imagine returns the pools of the new jobs that the remaining tasks would fill, the most needed first.
func (p *planner) imagine() (wishes []*poolPlan) {
	room := p.Policy.MaxNodes
	for _, pool := range p.pools {
		room -= pool.kept
	}
	for room > 0 {
		d, k, pool := p.neediest()
		if d == nil || pool.NodesPerJob > room { // smaller jobs must not take the room that is being made for it
			break
		}
		pilot := placement.Pilot{Pool: pool.bit, Size: pool.Size, Life: pool.Walltime, Hold: placement.Hold{Sweep: d.Sweep, Kind: k.ID}}
		if !p.Backlog.Fill(&pilot) {
			k.Pools &^= pool.bit
			continue
		}
		maps.Copy(pool.exclude, d.Unfit)
		maps.Copy(pool.exclude, d.Suspects)
		if k.Avoid != "" {
			pool.exclude[k.Avoid] = true
		}
		for range pool.NodesPerJob - 1 {
			p.Backlog.Fill(&placement.Pilot{Pool: pool.bit, Size: pool.Size, Life: pool.Walltime})
		}
		pool.imagined, room = pool.imagined+pool.NodesPerJob, room-pool.NodesPerJob
		wishes = append(wishes, pool)
	}
	for d, k := range p.Backlog.Waiting {
		if pool := p.smallest(k.Pools &^ d.Closed); pool != nil {
			pool.short += float64(p.Backlog.Startable(d, k)) / float64(p.Backlog.Capacity(pool.Size, k.Size))
		}
	}
	return wishes
}

// request asks for as many of the wishes as the jobs that still exist, and each pool's condition, allow.
func (p *planner) request(wishes []*poolPlan) {
	room := p.Policy.MaxNodes - countJobs(p.Pilots)
	for _, pool := range wishes {
		room -= pool.NodesPerJob // kept for it, even if it must wait
		if limit, _ := p.obstacle(pool); room >= 0 && pool.requested+pool.NodesPerJob <= min(limit, pool.MaxNodes-pool.jobs) {
			pool.requested += pool.NodesPerJob
		}
	}
	for _, pool := range p.pools {
		p.decision.Reasons[pool.Name] = p.explain(pool)
		if pool.requested == 0 {
			continue
		}
		action := Action{Verb: Request, Pool: pool.Name, Count: pool.requested, Reason: "wants " + units.Count(pool.wanted(), "pilot")}
		if !pool.Pretends {
			action.Exclude = slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Clone(p.BadNodes), maps.Keys(pool.exclude)))))
		}
		p.decision.Actions = append(p.decision.Actions, action)
	}
}

func (p *poolPlan) wanted() int { return p.kept + p.imagined + int(math.Ceil(p.short)) }

func (p *planner) explain(pool *poolPlan) string {
	wants := "wants " + units.Count(pool.wanted(), "pilot")
	switch _, obstacle := p.obstacle(pool); {
	case pool.wanted() == 0:
		return "no task is waiting for it"
	case pool.wanted() == pool.kept+pool.requested:
		return "enough pilots for the tasks"
	case pool.paused || obstacle != "" && pool.requested < pool.imagined:
		return wants + "; " + obstacle
	case pool.requested < pool.imagined:
		return wants + "; waiting for earlier jobs to end"
	case !pool.hasRoom():
		return fmt.Sprintf("%s; the limit is %d", wants, pool.MaxNodes)
	}
	return fmt.Sprintf("%s; the limit for all pools is %d", wants, p.Policy.MaxNodes)
}

// obstacle returns how many pilots the pool's condition allows to be requested now, and why so few.
func (p *planner) obstacle(pool *poolPlan) (limit int, reason string) {
	switch caution := p.Cautions[pool.Name]; {
	case p.Closing:
		return 0, "the server is shutting down"
	case !pool.Until.IsZero() && pool.Until.Sub(p.now) < lastCall:
		return 0, "the job that it runs in is about to end"
	case pool.paused:
		return 0, "the pool is paused"
	case p.now.Before(caution.NotBefore):
		return 0, "trying again in " + units.FormatDuration(caution.NotBefore.Sub(p.now).Truncate(time.Second)+time.Second)
	case pool.unconfirmed > 0:
		return 0, "waiting for the scheduler to confirm a submission"
	case caution.OneAtATime:
		return max(0, pool.NodesPerJob-pool.pending), "trying one first, since the last failed to start"
	}
	return pool.MaxNodes, ""
}
