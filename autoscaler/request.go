package autoscaler

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"scaler/internal/units"
)

// lastCall is how long before its nodes are taken away a pool stops starting pilots.
const lastCall = 5 * time.Second

// request asks for as many of the wishes as the jobs that still exist, and each pool's condition, allow.
func (p *planner) request(wishes []wish) {
	room, granted := p.Policy.MaxNodes-countJobs(p.Pilots), map[*poolPlan][]wish{}
	for _, w := range wishes {
		room -= w.pool.NodesPerJob // kept for it, even if it must wait
		if limit, _ := p.obstacle(w.pool); room >= 0 && (len(granted[w.pool])+1)*w.pool.NodesPerJob <= limit {
			granted[w.pool] = append(granted[w.pool], w)
		}
	}
	for _, pool := range p.pools {
		if own := granted[pool]; own != nil {
			limit, _ := p.obstacle(pool)
			room -= p.requestIn(pool, own, min(limit, len(own)+max(0, room))) - len(own)
		}
	}
	for _, pool := range p.pools {
		p.decision.Reasons[pool.Name] = p.explain(pool)
		if pool.poor && p.decision.Budget.Reserved == 0 { // no job is left whose end could free some
			p.decision.Actions = append(p.decision.Actions, Action{Verb: Pause, Pool: pool.Name, Reason: p.budgetText()})
		}
	}
}

// requestIn asks for jobs that grant the wishes, in at most so many places, and returns how many it shaped.
func (p *planner) requestIn(pool *poolPlan, wishes []wish, places int) int {
	action := Action{Verb: Request, Pool: pool.Name, Count: pool.NodesPerJob}
	if !pool.Pretends {
		action.Exclude = slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Clone(p.BadNodes), maps.Keys(pool.exclude)))))
	}
	jobs, shortest := p.shape(pool, wishes, places), p.longestTask(wishes[0])
	pool.imagined += len(jobs) - len(wishes)
	action.Reason = "wants " + units.Count(pool.wanted(), "pilot")
	for _, job := range jobs {
		if action.Job = job; !p.reserve(pool, &action.Job, shortest) {
			pool.poor = true
			break
		}
		pool.requested += pool.NodesPerJob
		p.decision.Actions = append(p.decision.Actions, action)
	}
	return len(jobs)
}

// longestTask is how much time a job must have to be of use to the wish.
func (p *planner) longestTask(w wish) (longest time.Duration) {
	for _, lane := range w.lanes {
		for _, k := range p.Backlog.Demand(lane.Sweep).Kinds {
			if k.Class == lane.Class {
				longest = max(longest, k.Runtime)
			}
		}
	}
	return longest
}

func (p *poolPlan) wanted() int { return p.kept + p.imagined + int(math.Ceil(p.short)) }

func (p *planner) explain(pool *poolPlan) string {
	wants := "wants " + units.Count(pool.wanted(), "pilot")
	satisfied := pool.wanted() == pool.kept+pool.requested
	if satisfied && p.sought&pool.bit != 0 { // their number is told with the pool that suits them best
		wants, satisfied = "waiting tasks could use more", false
	}
	switch _, obstacle := p.obstacle(pool); {
	case pool.stuck:
		return fmt.Sprintf("no job has started for %s, so tasks that fit another pool go there", units.FormatDuration(pool.waiting.Truncate(time.Second)))
	case satisfied && pool.wanted() == 0:
		return "no task is waiting for it"
	case satisfied && pool.spared > 0:
		return fmt.Sprintf("enough pilots: a new one would come too late for the %s", units.Count(pool.spared, "queued task"))
	case satisfied && pool.wanted() <= pool.MinNodes:
		return fmt.Sprintf("it keeps %s (min_nodes)", units.Count(pool.MinNodes, "pilot"))
	case satisfied:
		return "enough pilots for the tasks"
	case pool.poor:
		return wants + "; " + p.budgetText()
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
	room := pool.MaxNodes - pool.jobs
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
		return min(room, pool.NodesPerJob-pool.pending), "trying one first, since the last failed to start"
	case pool.pending > 0 && pool.sizable() && float64(pool.newest) < p.Policy.Prefer.gather*float64(pool.Wait):
		return 0, "gathering tasks for the next request"
	case pool.MaxPending > 0 && pool.MaxPending*pool.NodesPerJob-pool.pending < room:
		return pool.MaxPending*pool.NodesPerJob - pool.pending, fmt.Sprintf("at most %s may wait (max_pending)", units.Count(pool.MaxPending, "job"))
	}
	return room, ""
}
