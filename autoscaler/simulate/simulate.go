// Package simulate replays tasks in virtual time. The queue's state, placement and the planner are
// the real ones; only the scheduler and the pilots are played. Nothing learns a runtime before its task ends.
package simulate

import (
	"cmp"
	"container/heap"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"scaler/autoscaler"
	"scaler/queue/ledger"
	"scaler/queue/state"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

// burstGap without a submission ends a burst.
const burstGap = 30 * time.Minute

// Task is one row of a trace.
type Task struct {
	Submit, Runtime time.Duration
	Size            sweep.Size
}

// Site is the cluster that is played.
type Site struct {
	Policy autoscaler.Policy
	// Waits are the times that jobs spend in the queue, in turn.
	Waits []time.Duration
	Boot  time.Duration
	// Exclusive says that a job gets a whole node, whatever it asks for.
	Exclusive bool
}

// Rule decides as autoscaler.Plan does.
type Rule func(autoscaler.Situation, time.Time) autoscaler.Decision

// Result is what a replay took. Jobs are held from their start to their end, and idle unless a task that succeeds uses them.
type Result struct {
	Held   float64 `json:"held_core_h"`
	Idle   float64 `json:"idle_core_h"`
	Burst  float64 `json:"burst_s"`
	Bursts int     `json:"bursts"`
	Tasks  int     `json:"tasks"`
	// Unfinished tasks outlasted the walltime or the budget.
	Unfinished int `json:"unfinished"`
	Jobs       int `json:"jobs"`
}

type burst struct {
	first, last time.Time
	// Tasks of one size are a sweep.
	sweeps map[string]*played
}

type played struct {
	name     string
	burst    *burst
	runtimes []time.Duration
}

type replay struct {
	Site
	state  *state.State
	now    time.Time
	events events
	bursts []*burst
	sweeps map[int]*played
	pilots map[string]*pilot
	keys   int
	result Result
	used   float64
	err    error
}

// Run replays the tasks under a rule.
func Run(tasks []Task, site Site, rule Rule) (Result, error) {
	start := time.Unix(0, 0)
	r := &replay{Site: site, state: state.New(ledger.Position{}), now: start, sweeps: map[int]*played{}, pilots: map[string]*pilot{}}
	r.state.SetCluster(site.Policy.Cluster())
	r.result.Tasks, r.result.Unfinished = len(tasks), len(tasks)
	tasks = slices.SortedStableFunc(slices.Values(tasks), func(a, b Task) int { return cmp.Compare(a.Submit, b.Submit) })
	r.schedule(tasks)
	for quiet := 0; r.err == nil; {
		r.state.SetTime(r.now)
		for len(r.events.list) > 0 && !r.events.list[0].at.After(r.now) {
			heap.Pop(&r.events).(event).do()
		}
		r.state.Tick()
		r.dispatch()
		situation := autoscaler.Situation{Outlook: r.state.Outlook(), Policy: site.Policy}
		actions := rule(situation, r.now).Actions
		for _, action := range actions {
			r.act(action)
		}
		r.dispatch()
		if quiet++; len(actions) > 0 || len(situation.Backlog.Demands) > 0 && r.state.HasPilots() {
			quiet = 0
		}
		if !r.advance(situation, quiet) {
			break
		}
	}
	for _, p := range r.pilots {
		r.end(p) // kept by min_nodes
	}
	for _, b := range r.bursts {
		r.result.Burst += b.last.Sub(b.first).Seconds() / float64(len(r.bursts))
	}
	r.result.Bursts, r.result.Idle = len(r.bursts), r.result.Held-r.used
	return r.result, r.err
}

// advance moves to the next event or, while a rule may be counting seconds, to its next look. It is false at the end.
func (r *replay) advance(situation autoscaler.Situation, quiet int) bool {
	const patience = 10 // looks
	step, floor := time.Duration(0), 0
	for _, pool := range r.Policy.Pools {
		floor += pool.MinNodes
	}
	idle := slices.ContainsFunc(situation.Pilots, func(p state.PilotView) bool { return len(p.Place.Lanes) == 0 && p.Phase == ledger.Running })
	switch {
	case r.result.Unfinished == 0 && len(r.pilots) <= floor:
		return false
	case quiet < patience && len(situation.Backlog.Demands) == 0, idle && len(r.pilots) > floor, quiet < patience && len(r.pilots) == 0:
		step = time.Second
	case len(situation.Backlog.Demands) > 0 && len(r.pilots) > 0:
		step = 5 * time.Second
	case len(r.events.list) == 0 || floor > 0 && r.events.submissions == 0 && !r.state.HasWork():
		return false
	}
	if len(r.events.list) > 0 && (step == 0 || r.events.list[0].at.Before(r.now.Add(step))) {
		r.now = r.events.list[0].at
	} else {
		r.now = r.now.Add(step)
	}
	return true
}

// schedule makes an event of the tasks that are submitted together.
func (r *replay) schedule(tasks []Task) {
	for first := 0; first < len(tasks); {
		end := first + 1
		for end < len(tasks) && tasks[end].Submit == tasks[first].Submit && tasks[end].Size.Equal(tasks[first].Size) {
			end++
		}
		together, at := tasks[first:end], r.now.Add(tasks[first].Submit)
		if first == 0 || tasks[first].Submit-tasks[first-1].Submit >= burstGap {
			r.bursts = append(r.bursts, &burst{first: at, last: at, sweeps: map[string]*played{}})
		}
		b := r.bursts[len(r.bursts)-1]
		r.events.submissions++
		r.events.add(at, func() { r.submit(b, together) })
		first = end
	}
}

func (r *replay) submit(b *burst, tasks []Task) {
	r.keys, r.events.submissions = r.keys+1, r.events.submissions-1
	key, size := strconv.Itoa(r.keys), tasks[0].Size
	if b.sweeps[size.String()] == nil {
		b.sweeps[size.String()] = &played{name: "s" + key, burst: b}
	}
	sw := b.sweeps[size.String()]
	request := wire.SubmitRequest{Key: key, Limits: sweep.DefaultLimits(), Rows: sweep.Rows{{Count: len(tasks)}}, Existing: len(sw.runtimes), Extend: true}
	request.Spec.Name, request.Spec.Digests.Rows, request.Limits.Needs.Size = sw.name, key, size
	request.Limits.MaxFailures = sweep.MaxTasks
	for _, task := range tasks {
		sw.runtimes = append(sw.runtimes, task.Runtime)
	}
	reply, err := r.state.Submit(request)
	if r.sweeps[reply.ID] = sw; err != nil {
		r.err = errors.Join(r.err, fmt.Errorf("the task that is submitted at %gs: %w", tasks[0].Submit.Seconds(), err))
	}
}

type event struct {
	at     time.Time
	number int
	do     func()
}

// events is a heap, the earliest first.
type events struct {
	list               []event
	added, submissions int
}

func (e *events) add(at time.Time, do func()) {
	e.added++
	heap.Push(e, event{at, e.added, do})
}

func (e *events) Len() int      { return len(e.list) }
func (e *events) Swap(i, j int) { e.list[i], e.list[j] = e.list[j], e.list[i] }
func (e *events) Push(x any)    { e.list = append(e.list, x.(event)) }

func (e *events) Less(i, j int) bool {
	return cmp.Or(e.list[i].at.Compare(e.list[j].at), e.list[i].number-e.list[j].number) < 0
}

func (e *events) Pop() any {
	last := e.list[len(e.list)-1]
	e.list = e.list[:len(e.list)-1]
	return last
}
