package main

import (
	"math"
	"slices"
	"time"

	"scaler/autoscaler"
	"scaler/autoscaler/simulate"
	"scaler/queue/ledger"
	"scaler/queue/placement"
	"scaler/queue/state"
)

// These are models of the peers' scaling rules, from their sources. All get scaler's own placement,
// which packs tasks onto few nodes and minds walltime, and so does at least as well as theirs.
var peerRules = []struct {
	name string
	make func() simulate.Rule
}{
	{"HyperQueue", func() simulate.Rule { return hyperQueue(1, 5*time.Minute) }},
	{"HyperQueue, tuned", func() simulate.Rule { return hyperQueue(math.MaxInt, time.Minute) }},
	{"Dask", func() simulate.Rule { return dask(3) }},
	{"Dask, tuned", func() simulate.Rule { return dask(60) }},
	{"Parsl", func() simulate.Rule { return parsl(false) }},
	{"Parsl, tuned", func() simulate.Rule { return parsl(true) }},
}

// view is what a peer knows, with the actions that it has taken.
type view struct {
	autoscaler.Situation
	autoscaler.Decision
	pool          autoscaler.Pool
	pending, idle []state.PilotView
	// tasks are queued or running, and need so many nodes.
	tasks int
	nodes float64
}

// every makes a rule that looks at most so often.
func every(period time.Duration, decide func(*view, time.Time)) simulate.Rule {
	var last time.Time
	return func(situation autoscaler.Situation, now time.Time) autoscaler.Decision {
		if now.Sub(last) < period {
			return autoscaler.Decision{}
		}
		last = now
		v := &view{Situation: situation, pool: situation.Policy.Pools[0]}
		for _, pilot := range v.Pilots {
			if pilot.Phase == ledger.Pending {
				v.pending = append(v.pending, pilot)
			} else if len(pilot.Place.Lanes) == 0 {
				v.idle = append(v.idle, pilot)
			}
			for _, lane := range pilot.Place.Lanes {
				v.tasks, v.nodes = v.tasks+lane.Tasks, v.nodes+float64(lane.Tasks)/float64(v.Backlog.Capacity(v.pool.Size, lane.Size))
			}
		}
		for _, k := range v.Backlog.Waiting {
			v.tasks, v.nodes = v.tasks+k.Queued, v.nodes+float64(k.Queued)/float64(v.Backlog.Capacity(v.pool.Size, k.Size))
		}
		decide(v, now)
		return v.Decision
	}
}

func (v *view) request(n int) {
	for range min(n, v.Policy.MaxNodes-len(v.Pilots)) {
		v.Actions = append(v.Actions, autoscaler.Action{Verb: autoscaler.Request, Pool: v.pool.Name, Count: 1, Job: ledger.Job{Asked: v.pool.Size, Walltime: v.pool.Walltime}})
	}
}

func (v *view) remove(pilot state.PilotView) {
	verb := autoscaler.Release
	if pilot.Phase == ledger.Pending {
		verb = autoscaler.Withdraw
	}
	v.Actions = append(v.Actions, autoscaler.Action{Verb: verb, Pool: pilot.Pool, Pilot: pilot.ID})
}

// packed is how many empty nodes the waiting tasks would fill, up to the limit.
func (v *view) packed() (n int) {
	for backlog := v.Backlog.Clone(); n < v.Policy.MaxNodes && backlog.Fill(&placement.Pilot{Pool: 1, Size: v.pool.Size}); {
		n++
	}
	return n
}

// target is the nodes that the tasks need. Counting alone would leave a task that fits no gap waiting for ever.
func (v *view) target(nodes float64) int {
	n := int(math.Ceil(nodes - 1e-9))
	if len(v.Backlog.Demands) > 0 && len(v.idle) == len(v.Pilots)-len(v.pending) {
		n = max(n, 1)
	}
	return min(n, v.Policy.MaxNodes)
}

// hyperQueue keeps up to backlog jobs waiting for the tasks that are, and never cancels one.
func hyperQueue(backlog int, idleTimeout time.Duration) simulate.Rule {
	return every(5*time.Second, func(v *view, _ time.Time) {
		v.request(min(v.packed(), backlog) - len(v.pending))
		for _, pilot := range v.idle {
			if pilot.Idle >= idleTimeout {
				v.remove(pilot)
			}
		}
	})
}

// dask wants to end all work in five seconds, with at most a slot for each task, and removes what is surplus for so many looks.
// The real one asks for too much from cold, as it does not know its workers' size yet. This one knows.
func dask(waitCount int) simulate.Rule {
	surplus, estimate := map[string]int{}, 500*time.Millisecond
	return every(time.Second, func(v *view, _ time.Time) {
		for _, d := range v.Backlog.Demands {
			if seen := max(d.Mean, 2*d.Least); seen > 0 {
				estimate = seen
			}
		}
		target := v.target(v.nodes * min(1, estimate.Seconds()/5))
		v.request(target - len(v.Pilots))
		slices.Reverse(v.pending)
		removable, counted := slices.Concat(v.pending, v.idle), map[string]int{}
		for _, pilot := range removable[:max(0, min(len(removable), len(v.Pilots)-target))] {
			if counted[pilot.ID] = surplus[pilot.ID] + 1; counted[pilot.ID] >= waitCount {
				v.remove(pilot)
			}
		}
		surplus = counted
	})
}

// parsl wants a slot for each task. Its default shrinks only when there is no task at all.
func parsl(autoScale bool) simulate.Rule {
	const idleTime = 2 * time.Minute
	var busy time.Time
	return every(5*time.Second, func(v *view, now time.Time) {
		if v.tasks > 0 {
			busy = now
		}
		target := v.target(v.nodes)
		v.request(target - len(v.Pilots))
		surplus := len(v.Pilots) - target
		for _, pilot := range slices.Concat(v.pending, v.idle) {
			if now.Sub(busy) > idleTime || autoScale && surplus > 0 && (pilot.Phase == ledger.Pending || pilot.Idle > idleTime) {
				v.remove(pilot)
				surplus--
			}
		}
	})
}
