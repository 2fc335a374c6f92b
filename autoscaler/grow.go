package autoscaler

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"scaler/queue/ledger"
	"scaler/queue/placement"
	"scaler/queue/wire"
)

// poolPlan is a pool's part of a plan.
type poolPlan struct {
	*Pool
	wire.Estimates
	bit                     placement.PoolSet
	paused, stuck, fullSize bool
	// waiting and newest are the ages of its oldest and youngest pending jobs, and cores the size of all that the plan keeps.
	waiting, newest time.Duration
	cores           int
	// spared counts the tasks that a new pilot would be too late for. poor says that the budget refused a job.
	spared int
	poor   bool
	// Its jobs in all, the pending ones, those without an id, and those that the plan keeps.
	jobs, pending, unconfirmed, kept int
	// imagined pilots are wanted within the limits, requested ones can be asked for now, and short more are wanted.
	imagined, requested int
	short               float64
	// cramped is the part of that which larger pilots would take, as suspects need more pilots instead.
	cramped float64
	exclude map[string]bool
}

// hasRoom reports whether the pool's own limit allows another job.
func (p *poolPlan) hasRoom() bool { return p.kept+p.imagined+p.NodesPerJob <= p.MaxNodes }

// surveyPools lists the pools, the smallest node first.
func (p *planner) surveyPools() {
	p.byName = map[string]*poolPlan{}
	for i := range p.Policy.Pools {
		pool := &poolPlan{Pool: &p.Policy.Pools[i], bit: 1 << i, exclude: map[string]bool{}}
		pool.paused, pool.Estimates = p.Pauses[pool.Name].Reason != "", p.Estimates[pool.Name]
		pool.fullSize = p.Cautions[pool.Name].FullSize
		p.pools, p.byName[pool.Name] = append(p.pools, pool), pool
	}
	slices.SortStableFunc(p.pools, func(a, b *poolPlan) int { return a.Size.Compare(b.Size) })
	for i := range p.Pilots {
		pilot := &p.Pilots[i]
		pool := p.byName[pilot.Pool]
		if pool == nil || byHand(pilot) {
			continue
		}
		if pool.jobs++; pilot.Phase == ledger.Pending {
			pool.newest = p.now.Sub(pilot.Requested)
			pool.waiting = max(pool.waiting, pool.newest)
			if pool.pending++; pilot.JobID == "" {
				pool.unconfirmed++
			}
		}
	}
}

func (p *planner) countKept() {
	for _, pilot := range p.kept {
		if pool := p.byName[pilot.Pool]; !byHand(pilot) {
			pool.kept, pool.cores = pool.kept+1, pool.cores+pilot.Size.CPUs
		}
	}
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
	return best, kind, p.best(kind.Pools&open&^best.Closed, best.Mean)
}

// imagine returns the new jobs that the remaining tasks would fill, the most needed first.
func (p *planner) imagine() (wishes []wish) {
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
		wishes = append(wishes, wish{pool, pilot.Lanes, p.needsWhole(pilot.Lanes)})
	}
	for _, pool := range p.pools {
		for ; pool.kept+pool.imagined < pool.MinNodes && pool.hasRoom() && pool.NodesPerJob <= room; room -= pool.NodesPerJob {
			pool.imagined, wishes = pool.imagined+pool.NodesPerJob, append(wishes, wish{pool: pool, whole: true})
		}
	}
	for d, k := range p.Backlog.Waiting {
		p.sought |= k.Pools &^ d.Closed
		if pool := p.best(k.Pools&^d.Closed, d.Mean); pool != nil {
			nodes := float64(p.Backlog.Startable(d, k)) / float64(p.Backlog.Capacity(pool.Size, k.Size))
			if pool.short += nodes; k.Size.Company == 0 {
				pool.cramped += nodes
			}
		}
	}
	return wishes
}

// needsWhole reports whether tasks that are not yet queued will have to fit beside these, or a guess at their memory must not fail.
func (p *planner) needsWhole(lanes []placement.Lane) bool {
	return slices.ContainsFunc(lanes, func(lane placement.Lane) bool {
		d := p.Backlog.Demand(lane.Sweep)
		return d.Partner != nil || d.Once && lane.Size.Mem == 0
	})
}
