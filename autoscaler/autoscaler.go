package autoscaler

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"scaler/adapters"
	"scaler/queue/ledger"
	"scaler/queue/state"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

const (
	// tick is for what depends on time alone: idle pilots and back-off.
	tick = 500 * time.Millisecond
	// stopWait is how long a pilot that was told to stop has before its job is cancelled.
	stopWait = 15 * time.Second
	// confirmWait is how long the scheduler has to confirm that the last jobs have ended.
	confirmWait = time.Minute
)

// Queue is what the autoscaler needs of the queue.
type Queue interface {
	Do(decide func(*state.State)) error
	EndPilot(pilot string, ending sweep.Ending, reason string) error
	Changed() <-chan struct{}
	Note(wire.Decision)
	// Confirm fails if another server has taken over.
	Confirm() error
}

// Jobs says what pilots' jobs run.
type Jobs interface {
	// Request returns the job for the pilots. With several, it runs each one's part from a script file.
	Request(pool Pool, asked ledger.Job, name string, pilots []string) (job adapters.Request, parts []adapters.Request)
	Log(pilot string) string
}

// Options connect an autoscaler to its surroundings.
type Options struct {
	Queue  Queue
	Policy Policy
	// Adapters has one for each scheduler that a pool names.
	Adapters map[string]adapters.Adapter
	// JobPrefix sets our jobs apart from those of any other state directory.
	JobPrefix string
	Jobs      Jobs
	Log       hclog.Logger
}

// Autoscaler applies plans. One goroutine owns its state; scheduler commands run elsewhere and
// report back as events, so one that hangs holds up nothing else.
type Autoscaler struct {
	Options
	pools      []*pool
	schedulers map[string]*scheduler
	events     chan func()
	stopped    chan struct{}
	commands   sync.WaitGroup
	pilots     []state.PilotView // as of the last plan

	closing    bool
	stopBy     time.Time // zero while pilots may finish their tasks
	confirmBy  time.Time // zero while any pilot has not ended
	queueError error
}

// New returns an autoscaler, which acts once it runs.
func New(options Options) *Autoscaler {
	a := &Autoscaler{Options: options, events: make(chan func()), stopped: make(chan struct{}), schedulers: map[string]*scheduler{}}
	for name := range options.Adapters {
		a.schedulers[name] = newScheduler(a, name)
	}
	for _, spec := range options.Policy.Pools {
		a.pools = append(a.pools, &pool{Pool: spec, scheduler: a.schedulers[spec.Scheduler], log: options.Log.With("pool", spec.Name)})
	}
	return a
}

// Run plans and acts until the context ends, which leaves the jobs as they are, or until a Shutdown
// is complete. It fails if some job's end could not be confirmed.
func (a *Autoscaler) Run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer a.commands.Wait()
	defer close(a.stopped)
	defer cancel()
	for {
		started := time.Now()
		a.plan()
		// Planning gets a twentieth of the time at most, however fast results arrive.
		quiet := time.After(min(20*time.Since(started), tick))
		wake := tick
		for _, pilot := range a.pilots {
			if !byHand(&pilot) {
				pool := a.pool(pilot.Pool)
				pool.scheduler.observe(pool, pilot)
			}
		}
		for _, scheduler := range a.schedulers {
			wake = min(wake, scheduler.tend(ctx))
		}
		if done, err := a.checkShutdown(); done || a.queueError != nil {
			return cmp.Or(a.queueError, err)
		}
		if !a.await(ctx, quiet, time.After(wake)) {
			return nil
		}
	}
}

// await handles events until there is reason to plan and quiet has passed. It is false if the context ended.
func (a *Autoscaler) await(ctx context.Context, quiet, wake <-chan time.Time) bool {
	for changed := a.Queue.Changed(); quiet != nil || changed != nil; {
		select {
		case <-ctx.Done():
			return false
		case <-quiet:
			quiet = nil
		case <-changed:
			changed = nil
		case <-wake:
			return true
		case event := <-a.events:
			event()
			changed = nil
		}
	}
	return true
}

// plan decides on the queue's own goroutine, so that no lease can fall between a look and an action.
// The pilots that it requests are on disk when it returns, and only then may their jobs be submitted.
func (a *Autoscaler) plan() {
	situation := Situation{Policy: a.Policy, Cautions: map[string]Caution{}, Closing: a.closing}
	for _, pool := range a.pools {
		situation.Cautions[pool.Name] = pool.health.caution()
	}
	var decision Decision
	a.do(func(s *state.State) {
		situation.Outlook = s.Outlook()
		decision = Plan(situation, time.Now())
		for _, action := range decision.Actions {
			if pilots := action.Apply(s, a.JobPrefix); pilots != nil {
				pool := a.pool(action.Pool)
				pool.scheduler.enqueue(pool, pilots, action.Exclude)
			}
		}
		if a.pilots = situation.Pilots; len(decision.Actions) > 0 {
			a.pilots = s.Pilots()
		}
		statuses := make([]wire.Pool, len(a.pools))
		for i, pool := range a.pools {
			statuses[i] = pool.status(decision.Reasons[pool.Name])
		}
		s.SetCluster(state.Cluster{Pools: statuses, Shared: a.Policy.Shared, Budget: decision.Budget})
	})
	for _, action := range decision.Actions {
		what := action.Pilot
		if action.Verb == Request {
			what = fmt.Sprintf("%d of %s for %s", action.Count, action.Job.Asked, action.Job.Walltime)
		}
		a.Log.Info(string(action.Verb), "pool", action.Pool, "pilots", what, "reason", action.Reason)
		a.Queue.Note(wire.Decision{At: time.Now().Unix(), Pool: action.Pool, Verb: string(action.Verb), Pilots: max(action.Count, 1), Reason: action.Reason})
		if action.Misfit {
			i := slices.IndexFunc(situation.Pilots, func(pilot state.PilotView) bool { return pilot.ID == action.Pilot })
			a.pool(action.Pool).misfit(situation.Pilots[i].Pilot, action.Reason)
		}
	}
}

func (a *Autoscaler) pool(name string) *pool {
	return a.pools[slices.IndexFunc(a.pools, func(p *pool) bool { return p.Name == name })]
}

// Apply records an action, and returns the pilots of the job that must now be submitted, if any.
func (action Action) Apply(s *state.State, jobPrefix string) []ledger.Pilot {
	switch action.Verb {
	case Request:
		return s.RequestJob(action.Pool, action.Job, action.Count, jobPrefix)
	case Withdraw:
		s.End(action.Pilot, sweep.Interrupted, action.Reason)
	case Release:
		s.Drain(action.Pilot)
	case Pause:
		s.PausePool(ledger.PoolPause{Pool: action.Pool, Reason: action.Reason, Broken: true})
	}
	return nil
}

// do changes the queue's state. It fails only if the queue has stopped, which ends Run.
func (a *Autoscaler) do(decide func(*state.State)) {
	a.queueError = cmp.Or(a.queueError, a.Queue.Do(decide))
}

func (a *Autoscaler) endPilot(pilot string, ending sweep.Ending, reason string) {
	a.queueError = cmp.Or(a.queueError, a.Queue.EndPilot(pilot, ending, reason))
}

// background runs a scheduler command, and then the event that it returns.
func (a *Autoscaler) background(command func() (event func())) {
	a.commands.Go(func() { a.post(command()) })
}

func (a *Autoscaler) post(event func()) {
	select {
	case a.events <- event:
	case <-a.stopped:
	}
}

// SetPolicy applies new limits to the same pools, and returns once the queue knows them.
func (a *Autoscaler) SetPolicy(policy Policy) {
	a.call(func() {
		a.Policy = policy
		for i, pool := range a.pools {
			pool.Pool = policy.Pools[i]
		}
		a.plan()
	})
}

func (a *Autoscaler) call(event func()) {
	done := make(chan struct{})
	a.post(func() { event(); close(done) })
	select {
	case <-done:
	case <-a.stopped:
	}
}

// Shutdown makes every pilot leave, after its running tasks if drain is set, and then ends Run.
func (a *Autoscaler) Shutdown(drain bool) {
	a.call(func() {
		a.closing = true
		if drain || !a.stopBy.IsZero() {
			return
		}
		a.stopBy = time.Now().Add(stopWait)
		a.endJoined(func(s *state.State, pilot string) bool { return !s.Stop(pilot) })
	})
}

// endJoined gives up those of the running and draining pilots that match.
func (a *Autoscaler) endJoined(match func(s *state.State, pilot string) bool) {
	var matched []string
	a.do(func(s *state.State) {
		s.Close()
		for _, pilot := range s.Pilots() {
			if pilot.Phase.Joined() && match(s, pilot.ID) {
				matched = append(matched, pilot.ID)
			}
		}
	})
	for _, pilot := range matched {
		a.endPilot(pilot, sweep.Interrupted, "stopped by `scaler down`")
	}
}

func (a *Autoscaler) checkShutdown() (done bool, err error) {
	now := time.Now()
	switch {
	case !a.closing:
	case len(a.pilots) == 0:
		return true, nil
	case slices.ContainsFunc(a.pilots, func(pilot state.PilotView) bool { return pilot.Phase < ledger.Ended }):
		if !a.stopBy.IsZero() && now.After(a.stopBy) {
			a.endJoined(func(*state.State, string) bool { return true })
		}
	case a.confirmBy.IsZero():
		a.confirmBy = now.Add(confirmWait)
	case now.After(a.confirmBy):
		return true, a.unconfirmed()
	}
	return false, nil
}

func (a *Autoscaler) unconfirmed() error {
	var jobs, troubles []string
	for _, pilot := range a.pilots {
		jobs = append(jobs, cmp.Or(pilot.JobID, pilot.JobName))
	}
	for _, scheduler := range a.schedulers {
		troubles = append(troubles, scheduler.pollTrouble)
	}
	return fmt.Errorf("the scheduler did not confirm the end of these jobs, so run `scaler down` again later: %s\n%s",
		strings.Join(slices.Compact(jobs), " "), strings.Join(troubles, "\n"))
}
