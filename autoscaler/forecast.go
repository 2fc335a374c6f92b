package autoscaler

import (
	"cmp"
	"math"
	"slices"
	"time"

	"scaler/internal/units"
	"scaler/queue/ledger"
	"scaler/queue/placement"
	"scaler/queue/state"
)

const (
	// A pool is stuck once a job has waited this long, and stuckFactor times as long as usual, while none has started.
	stuckAfter  = 2 * time.Minute
	stuckFactor = 3
	// A larger node is chosen over a smaller only if it is this much better, with indifference added to each time.
	betterBy     = 1.25
	indifference = time.Minute

	// leastIdle covers the gap between one task and the next. warmIdle is for a pilot that costs
	// nothing to keep, or whose Python workers would have to load everything again.
	leastIdle = time.Second
	warmIdle  = 30 * time.Second
)

// delay is how long a new pilot is likely to take to arrive.
func (p *poolPlan) delay() time.Duration { return max(p.Wait, p.waiting) + p.Boot }

func (p *planner) isStuck(pool *poolPlan) bool {
	return min(pool.waiting, p.now.Sub(pool.LastJoined)) > max(stuckAfter, stuckFactor*pool.Wait)
}

// best returns the pool of a set where tasks of that runtime end soonest for the cost.
func (p *planner) best(set placement.PoolSet, runtime time.Duration) (best *poolPlan) {
	least := math.Inf(1)
	for _, pool := range p.pools {
		if set&pool.bit == 0 {
			continue
		}
		score := (indifference + pool.delay() + runtime).Seconds() * math.Pow(cmp.Or(pool.Cost, 1), p.Policy.Prefer.thrift)
		if best == nil || score*betterBy < least {
			best, least = pool, score
		}
	}
	return best
}

// fill books the backlog on the pilots that there are. The jobs of a stuck pool keep their place in
// its queue, but tasks that can go elsewhere do not count on them.
func (p *planner) fill() {
	pending := slices.IndexFunc(p.kept, func(pilot *state.PilotView) bool { return pilot.Phase == ledger.Pending })
	if pending < 0 {
		pending = len(p.kept)
	}
	for _, pilot := range p.kept[:pending] {
		p.Backlog.Fill(&pilot.Place)
		p.countLasting(pilot)
	}
	hedges := map[string]*placement.Backlog{}
	var stuck, moving placement.PoolSet
	for _, pool := range p.pools {
		if pool.stuck = p.isStuck(pool); pool.stuck {
			stuck, hedges[pool.Name] = stuck|pool.bit, new(p.Backlog.Clone())
		} else if !pool.paused {
			moving |= pool.bit
		}
	}
	for d, k := range p.Backlog.Waiting {
		if k.Pools&moving&^d.Closed != 0 {
			k.Pools &^= stuck
		}
	}
	for _, pilot := range p.kept[pending:] {
		p.Backlog.Fill(&pilot.Place)
		if hedge := hedges[pilot.Pool]; hedge != nil {
			pilot.Place.Lanes = nil
			hedge.Fill(&pilot.Place)
		}
	}
}

// countLasting notes the slots that will still be taking tasks when a new pilot could arrive. The others need successors now.
func (p *planner) countLasting(pilot *state.PilotView) {
	pool, place := p.byName[pilot.Pool], &pilot.Place
	for _, lane := range place.Lanes {
		switch d := p.Backlog.Demand(lane.Sweep); {
		case d == nil:
		case pool != nil && pool.Queues && place.Life > 0 && place.Life-place.Age < min(pool.delay()+d.Mean, place.Life/2):
			d.Slots -= lane.Slots
		default:
			p.lasting[lane.Sweep] += lane.Slots
		}
	}
}

// discount takes off the backlog what would be done before a new pilot came, or is too little to pay for its start.
func (p *planner) discount() {
	for i := range p.Backlog.Demands {
		d := &p.Backlog.Demands[i]
		queued, high, pools := 0, d.Mean, placement.PoolSet(0)
		for _, k := range d.Kinds {
			queued, high, pools = queued+k.Queued, max(high, k.Runtime), pools|k.Pools
		}
		if queued == 0 || d.Mean == 0 {
			continue
		}
		soonest, boot := time.Duration(math.MaxInt64), time.Duration(math.MaxInt64)
		for _, pool := range p.pools {
			if pools&pool.bit != 0 && pool.Queues {
				soonest, boot = min(soonest, pool.LeastWait+pool.Boot), min(boot, pool.Boot)
			} else if pools&pool.bit != 0 {
				soonest, boot = 0, 0
			}
		}
		left := float64(queued) - float64(p.lasting[d.Sweep])*float64(soonest/high)
		turns := max(1, p.Policy.Prefer.work*float64(boot)/float64(d.Mean))
		wanted := max(0, math.Ceil((left+float64(d.Slots))/turns)-float64(d.Slots))
		for j := range d.Kinds {
			if k := &d.Kinds[j]; k.Queued > 0 && k.Home == "" {
				keep := int(math.Ceil(wanted * float64(k.Queued) / float64(queued)))
				if !k.Served {
					keep = max(1, keep)
				}
				if pool := p.best(k.Pools, d.Mean); pool != nil && keep < k.Queued {
					pool.spared += k.Queued - keep
					k.Queued = keep
				}
			}
		}
	}
}

// measureWork notes how long each sweep's last task may take to end, given the slots that it will have.
func (p *planner) measureWork(before placement.Backlog) {
	for i, d := range before.Demands {
		queued, bound := 0, time.Duration(0)
		for _, k := range d.Kinds {
			if queued, bound = queued+k.Queued, max(bound, k.Bound); k.Bound == 0 {
				bound = 0
				break
			}
		}
		if turns := float64(queued) / float64(max(1, p.Backlog.Demands[i].Slots)); bound > 0 {
			p.workLeft[d.Sweep] = bound + units.Times(turns, cmp.Or(d.Mean, bound))
		}
	}
}

// likelyWithin reports whether new work has often enough come that soon after a pilot ran dry. Until that is known, it may.
func (p *planner) likelyWithin(limit time.Duration) bool {
	hits := 1.0
	for _, gap := range p.Gaps {
		if gap <= limit {
			hits++
		}
	}
	return hits/float64(1+len(p.Gaps)) >= p.Policy.Prefer.odds
}

// idleLimits says how long each idle pilot stays: as long as getting it back would cost. That is its
// start-up in core-hours, or a part of the queue wait for the user's time.
func (p *planner) idleLimits() map[string]time.Duration {
	limits := map[string]time.Duration{}
	for _, pilot := range p.kept {
		pool := p.byName[pilot.Pool]
		switch {
		case pilot.Phase != ledger.Running:
		case p.Policy.IdleTimeout != nil:
			limits[pilot.ID] = *p.Policy.IdleTimeout
		case pool == nil || !pool.Queues:
			limits[pilot.ID] = warmIdle
		default:
			bridge := min(time.Duration(p.Policy.Prefer.bridge*float64(pool.Wait)), p.Policy.Prefer.longestBridge)
			if bridge = max(bridge, pool.Boot); !p.likelyWithin(bridge) {
				bridge = 0
			}
			if limits[pilot.ID] = max(leastIdle, bridge); pilot.Warm {
				limits[pilot.ID] = max(warmIdle, limits[pilot.ID])
			}
		}
	}
	return limits
}
