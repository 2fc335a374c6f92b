// Package autoscaler grows and shrinks pools of pilots. Plan decides, and is pure; the Autoscaler
// runs it when something changes, and carries its actions out through the adapters.
package autoscaler

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"scaler/internal/units"
	"scaler/queue/ledger"
	"scaler/queue/placement"
	"scaler/queue/state"
	"scaler/queue/wire"
)

// minPending keeps a trickle of submissions from turning into a stream of sbatch and scancel.
const minPending = 2 * time.Second

// Pool is one kind of node that pilots can be requested on.
type Pool struct {
	Name, Scheduler    string
	Partition, Account string
	CPUs               int
	Memory             int64 // zero: the site's default
	WholeNode          bool
	Walltime           time.Duration // zero: unlimited
	MaxNodes           int
}

// Status returns the pool as the queue and its clients see it.
func (p Pool) Status() wire.Pool {
	return wire.Pool{Name: p.Name, Scheduler: p.Scheduler, Account: p.Account, CPUs: p.CPUs, MaxNodes: p.MaxNodes, Walltime: p.Walltime}
}

// Policy is what the user allows.
type Policy struct {
	Pools []Pool
	// MaxNodes bounds the jobs of all pools together.
	MaxNodes    int
	IdleTimeout time.Duration
}

// Caution slows down a pool whose jobs have been failing.
type Caution struct {
	NotBefore time.Time
	// OneAtATime holds until a pilot has proved that pilots can start.
	OneAtATime bool
}

// Snapshot is all that a plan depends on.
type Snapshot struct {
	state.Snapshot
	Policy   Policy
	Cautions map[string]Caution
	// Closing says that every pilot must go.
	Closing bool
}

// Verb is a kind of action.
type Verb string

// The verbs.
const (
	Request  Verb = "request"  // Count new pilots in Pool
	Withdraw Verb = "withdraw" // the pending Pilot
	Release  Verb = "release"  // the running Pilot, once its tasks have ended
)

// Action is one thing to do, and why.
type Action struct {
	Verb        Verb
	Pool, Pilot string
	Count       int
	Reason      string
}

// Decision is a plan: the actions, and why each pool will then be the size that it is.
type Decision struct {
	Actions []Action
	Reasons map[string]string
}

type planner struct {
	Snapshot
	now      time.Time
	decision Decision
	// kept are the pending and running pilots that no action has been taken against.
	kept []state.PilotView
}

// Plan sizes the pools by packing: it places the queued tasks on running pilots, then on pending
// ones, then on imagined ones, by the rule that the queue itself uses.
func Plan(snapshot Snapshot, now time.Time) Decision {
	p := &planner{Snapshot: snapshot, now: now, decision: Decision{Reasons: map[string]string{}}}
	p.Demands = slices.Clone(p.Demands)
	for _, pilot := range p.Pilots {
		if pilot.Phase <= ledger.Running {
			pilot.Place.Lanes = slices.Clone(pilot.Place.Lanes)
			p.kept = append(p.kept, pilot)
		}
	}
	// Most valuable first: running before pending, fuller before emptier, older before newer.
	slices.SortStableFunc(p.kept, func(a, b state.PilotView) int {
		return cmp.Or(cmp.Compare(b.Phase, a.Phase), cmp.Compare(a.Place.Free(), b.Place.Free()))
	})
	p.enforceLimits()
	p.dropUnneeded()
	room := p.Policy.MaxNodes - count(p.Pilots, func(pilot state.PilotView) bool { return pilot.JobName != "" })
	for _, pool := range p.Policy.Pools {
		room -= p.grow(pool, room)
	}
	return p.decision
}

// dismiss takes action against the kept pilots for which reason has something to say.
func (p *planner) dismiss(reason func(*state.PilotView) string) {
	p.kept = slices.DeleteFunc(p.kept, func(pilot state.PilotView) bool {
		why := reason(&pilot)
		if why == "" {
			return false
		}
		verb := Release
		if pilot.Phase == ledger.Pending {
			verb = Withdraw
		}
		p.decision.Actions = append(p.decision.Actions, Action{Verb: verb, Pool: pilot.Pool, Pilot: pilot.ID, Reason: why})
		return true
	})
}

func (p *planner) enforceLimits() {
	room, poolRoom := p.Policy.MaxNodes, map[string]int{}
	for _, pool := range p.Policy.Pools {
		poolRoom[pool.Name] = pool.MaxNodes
	}
	p.dismiss(func(pilot *state.PilotView) string {
		switch {
		case p.Closing:
			return "the server is shutting down"
		case pilot.JobName == "":
			return ""
		case pilot.Phase == ledger.Pending && p.Pauses[pilot.Pool].Reason != "":
			return "its pool is paused"
		case room == 0 || poolRoom[pilot.Pool] == 0:
			return "there are more pilots than --max-nodes allows"
		}
		room--
		poolRoom[pilot.Pool]--
		return ""
	})
}

func (p *planner) dropUnneeded() {
	needed := map[string]bool{}
	for i := range p.kept {
		pilot := &p.kept[i]
		needed[pilot.ID] = placement.Fill(p.Demands, &pilot.Place) > 0 || len(pilot.Place.Lanes) > 0
	}
	unmet := slices.ContainsFunc(p.Demands, func(d placement.Demand) bool { return d.Startable() > 0 })
	p.dismiss(func(pilot *state.PilotView) string {
		switch {
		case needed[pilot.ID]:
		case pilot.Phase == ledger.Pending:
			if p.now.Sub(pilot.Requested) >= minPending {
				return "no task is left for it"
			}
		case pilot.Idle >= p.Policy.IdleTimeout:
			return "it has been idle for " + units.FormatDuration(p.Policy.IdleTimeout)
		case unmet && pilot.JobName != "":
			return "no queued task fits its cores and the time that it has left"
		}
		return ""
	})
}

// grow asks for the pilots that the remaining tasks would fill, within the room left, and returns how many.
func (p *planner) grow(pool Pool, room int) int {
	inPool := func(pilot state.PilotView) bool { return pilot.Pool == pool.Name }
	kept, jobs := count(p.kept, inPool), count(p.Pilots, inPool)
	allowed := max(0, min(room, pool.MaxNodes-jobs))
	limit, obstacle := p.obstacle(pool)
	allowed = min(allowed, limit)

	more := 0
	fill := func() bool {
		return placement.Fill(p.Demands, &placement.Pilot{CPUs: pool.CPUs, Life: pool.Walltime}) > 0
	}
	for more < allowed && fill() {
		more++
	}
	short := 0 // cores
	for i := range p.Demands {
		if d := &p.Demands[i]; d.CPUs <= pool.CPUs {
			short += d.Startable() * d.CPUs
		}
	}
	wanted := kept + more + (short+pool.CPUs-1)/pool.CPUs
	reason := "wants " + units.Count(wanted, "pilot")
	switch most := min(pool.MaxNodes, p.Policy.MaxNodes); {
	case wanted == 0:
		reason = "no task is waiting"
	case short == 0:
		reason = "enough pilots for the tasks"
	case kept+more >= most:
		reason += fmt.Sprintf("; the limit is %d", most)
	case obstacle != "":
		reason += "; " + obstacle
	default:
		reason += "; waiting for earlier jobs to end"
	}
	p.decision.Reasons[pool.Name] = reason
	if more > 0 {
		p.decision.Actions = append(p.decision.Actions, Action{Verb: Request, Pool: pool.Name, Count: more, Reason: "wants " + units.Count(wanted, "pilot")})
	}
	return more
}

// obstacle returns how many pilots the pool's condition allows to be requested now, and why so few.
func (p *planner) obstacle(pool Pool) (limit int, reason string) {
	pending := func(pilot state.PilotView) bool { return pilot.Pool == pool.Name && pilot.Phase == ledger.Pending }
	unconfirmed := func(pilot state.PilotView) bool { return pending(pilot) && pilot.JobID == "" }
	switch caution := p.Cautions[pool.Name]; {
	case p.Closing:
		return 0, "the server is shutting down"
	case p.Pauses[pool.Name].Reason != "":
		return 0, "the pool is paused"
	case p.now.Before(caution.NotBefore):
		return 0, "trying again in " + units.FormatDuration(caution.NotBefore.Sub(p.now).Truncate(time.Second)+time.Second)
	case slices.ContainsFunc(p.Pilots, unconfirmed):
		return 0, "waiting for the scheduler to confirm a submission"
	case caution.OneAtATime:
		return max(0, 1-count(p.Pilots, pending)), "trying one first, since the last failed to start"
	}
	return pool.MaxNodes, ""
}

func count(pilots []state.PilotView, match func(state.PilotView) bool) (n int) {
	for _, pilot := range pilots {
		if match(pilot) {
			n++
		}
	}
	return n
}
