// Package autoscaler grows and shrinks pools of pilots. Plan decides, and is pure; the Autoscaler
// runs it when something changes, and carries its actions out through the adapters.
package autoscaler

import (
	"cmp"
	"fmt"
	"maps"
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

// Caution slows down a pool whose jobs have been failing.
type Caution struct {
	NotBefore time.Time
	// OneAtATime holds until a pilot has proved that pilots can start.
	OneAtATime bool
	// FullSize says that the scheduler has refused a job with less than the pool's size or walltime.
	FullSize bool
}

// Situation is all that a plan depends on.
type Situation struct {
	state.Outlook
	Policy   Policy
	Cautions map[string]Caution
	// Closing says that every pilot must go.
	Closing bool
}

// Verb is a kind of action.
type Verb string

// The verbs.
const (
	Request  Verb = "request"  // a Job in Pool, with Count pilots
	Pause    Verb = "pause"    // the Pool
	Withdraw Verb = "withdraw" // the pending Pilot
	Release  Verb = "release"  // the running Pilot, once its tasks have ended
)

// Action is one thing to do, and why.
type Action struct {
	Verb        Verb
	Pool, Pilot string
	Count       int
	Job         ledger.Job
	// Exclude lists the nodes that new pilots should stay off.
	Exclude []string
	// Misfit says that the pilot was of no use to the work that it was bought for.
	Misfit bool
	Reason string
}

// Decision is a plan: the actions, and why each pool will then be the size that it is.
type Decision struct {
	Actions []Action
	Reasons map[string]string
	Budget  wire.Budget
}

type planner struct {
	Situation
	now      time.Time
	decision Decision
	// kept are the pending and running pilots that no action has been taken against.
	kept   []*state.PilotView
	pools  []*poolPlan
	byName map[string]*poolPlan
	// sought is the pools that could run the tasks which the limits leave without a pilot.
	sought placement.PoolSet
	// By sweep: the slots that will outlast a new pilot's wait, and how long its work may take if that is known.
	lasting  map[int]int
	workLeft map[int]time.Duration
}

// Plan sizes the pools by packing: it places the queued tasks on running pilots, then on pending
// ones, then on imagined ones, by the rule that the queue itself uses.
func Plan(situation Situation, now time.Time) Decision {
	p := &planner{Situation: situation, now: now, decision: Decision{Reasons: map[string]string{}}, lasting: map[int]int{}, workLeft: map[int]time.Duration{}}
	p.Backlog = p.Backlog.Clone()
	for _, pilot := range p.Pilots {
		if pilot.Phase <= ledger.Running {
			pilot.Place.Lanes = slices.Clone(pilot.Place.Lanes)
			p.kept = append(p.kept, &pilot)
		}
	}
	// Most valuable first: running before pending, fuller before emptier, older before newer.
	slices.SortStableFunc(p.kept, func(a, b *state.PilotView) int {
		return cmp.Or(cmp.Compare(b.Phase, a.Phase), cmp.Compare(a.Place.Free(), b.Place.Free()))
	})
	p.surveyPools()
	p.countBudget()
	p.enforceLimits()
	p.enforceBudget()
	p.fill()
	p.dropUnneeded()
	p.countKept()
	p.discount()
	wishes := p.imagine()
	p.measureWork(situation.Backlog)
	kept := len(p.kept)
	if p.makeRoom(); len(p.kept) == kept {
		p.giveWay()
	}
	p.request(wishes)
	return p.decision
}

// dismiss takes action against the kept pilots for which reason has something to say.
func (p *planner) dismiss(reason func(*state.PilotView) string) {
	p.kept = slices.DeleteFunc(p.kept, func(pilot *state.PilotView) bool {
		action := Action{Verb: Withdraw, Pool: pilot.Pool, Pilot: pilot.ID, Reason: reason(pilot)}
		if action.Reason == "" {
			return false
		}
		if pilot.Phase != ledger.Pending {
			action.Verb, action.Misfit = Release, p.misfit(pilot)
		}
		p.decision.Actions = append(p.decision.Actions, action)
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
		case slices.Contains(p.BadNodes, pilot.Site()):
			return "its node, " + pilot.Site() + ", has been set aside"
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

func unneeded(pilot *state.PilotView) bool { return len(pilot.Place.Lanes)+pilot.Place.Followers == 0 }

// jobsInUse names the jobs with a pilot that matches. Their other pilots stay, as their nodes are held anyway.
func (p *planner) jobsInUse(inUse func(*state.PilotView) bool) map[string]bool {
	jobs := map[string]bool{}
	for _, pilot := range p.kept {
		if !byHand(pilot) && inUse(pilot) {
			jobs[pilot.JobName] = true
		}
	}
	return jobs
}

func needed(pilot *state.PilotView) bool { return !unneeded(pilot) }

func (p *planner) dropUnneeded() {
	limits, held := p.idleLimits(), map[string]int{}
	busy := p.jobsInUse(func(pilot *state.PilotView) bool {
		held[pilot.Pool]++
		return needed(pilot) || held[pilot.Pool] <= p.byName[pilot.Pool].MinNodes
	})
	fresh := p.jobsInUse(func(pilot *state.PilotView) bool {
		return pilot.Phase == ledger.Running && pilot.Idle < limits[pilot.ID]
	})
	p.dismiss(func(pilot *state.PilotView) string {
		switch {
		case needed(pilot) || busy[pilot.JobName]:
		case pilot.Phase == ledger.Pending:
			if p.now.Sub(pilot.Requested) >= minPending && !fresh[pilot.JobName] {
				return "no task is left for it"
			}
		case p.misfit(pilot):
			return fmt.Sprintf("it got %s on %s, which fits no queued task", pilot.Size, pilot.Node)
		case pilot.Idle >= limits[pilot.ID] && !fresh[pilot.JobName]:
			return "it has been idle for " + units.FormatDuration(limits[pilot.ID])
		}
		return ""
	})
}

// misfit reports whether a new pilot cannot run the tasks that its pool should, so that the next might not either.
func (p *planner) misfit(pilot *state.PilotView) bool {
	if pilot.Used || pilot.JobName == "" || !unneeded(pilot) || p.Closing {
		return false
	}
	if slices.Contains(p.BadNodes, pilot.Site()) {
		return true
	}
	asked := &placement.Pilot{Size: pilot.Asked}
	for d, k := range p.Backlog.Waiting {
		if k.Pools&pilot.Place.Pool != 0 && !p.Backlog.Holds(&pilot.Place, d, k) && p.Backlog.Holds(asked, d, k) {
			return true
		}
	}
	return false
}

// makeRoom gives up pilots for the sake of tasks that the limits keep from getting one: those that
// are idle and, for tasks that would otherwise never start, one that is busy.
func (p *planner) makeRoom() {
	wanted, anyHasRoom := p.sought, false
	for _, pool := range p.pools {
		if pool.paused {
			wanted &^= pool.bit
		}
		anyHasRoom = anyHasRoom || wanted&pool.bit != 0 && pool.hasRoom()
	}
	busy, hedged := p.jobsInUse(needed), 0
	p.dismiss(func(pilot *state.PilotView) string {
		if pool := p.byName[pilot.Pool]; pilot.Phase == ledger.Pending && pool != nil && pool.stuck && anyHasRoom && pool.NodesPerJob == 1 {
			if hedged++; hedged > p.Policy.MaxNodes/2 && wanted&pool.bit == 0 {
				return "its pool's queue is stuck, and another pool needs its place"
			}
		}
		suspect := func(d placement.Demand) bool { return d.Suspects[pilot.Place.Site] } // it may be back in use in a moment
		inTheWay := pilot.JobName != "" && (anyHasRoom || wanted&pilot.Place.Pool != 0)
		if inTheWay && pilot.Phase == ledger.Running && !busy[pilot.JobName] && !slices.ContainsFunc(p.Backlog.Demands, suspect) {
			return "no queued task can use it, and others wait for its place"
		}
		return ""
	})
	if leaving := countJobs(p.Pilots) > len(slices.DeleteFunc(slices.Clone(p.kept), byHand)); leaving {
		return
	}
	if victim, claimant := p.victim(); victim != nil {
		p.dismiss(func(pilot *state.PilotView) string {
			if pilot.JobName != victim.JobName {
				return ""
			}
			return fmt.Sprintf("sweep %d needs its place for a pilot of another pool", claimant.Sweep)
		})
	}
}

func byHand(pilot *state.PilotView) bool { return pilot.JobName == "" }

func countJobs(pilots []state.PilotView) (n int) {
	for i := range pilots {
		if !byHand(&pilots[i]) {
			n++
		}
	}
	return n
}

// isSpare reports whether all the work of a pilot's job has other jobs too.
func (p *planner) isSpare(pilot *state.PilotView) bool {
	type work struct{ sweep, class int }
	own, others := map[work]bool{}, map[work]bool{}
	for _, other := range p.kept {
		into := others
		if other.JobName == pilot.JobName {
			into = own
		}
		for _, lane := range other.Place.Lanes {
			into[work{lane.Sweep, lane.Class}] = true
		}
	}
	maps.DeleteFunc(own, func(w work, _ bool) bool { return others[w] })
	return len(own) == 0
}

// victim returns the least valuable pilot whose work has less claim than the neediest task of another pool.
func (p *planner) victim() (*state.PilotView, *placement.Demand) {
	d, k, _ := p.neediest()
	if d == nil {
		return nil, nil
	}
	starves := !k.Served && !slices.ContainsFunc(p.kept, func(pilot *state.PilotView) bool { return p.Backlog.Suits(&pilot.Place, d, k) })
	for _, pilot := range slices.Backward(p.kept) {
		if byHand(pilot) || pilot.Place.Followers > 0 || k.Pools&pilot.Place.Pool != 0 {
			continue
		}
		// Work that has nothing queued frees its pilots by itself.
		rival := p.Backlog.Strongest(&pilot.Place)
		if rival != nil && (rival.Priority < d.Priority || rival.Priority == d.Priority && starves && p.isSpare(pilot)) {
			return pilot, d
		}
	}
	return nil, nil
}
