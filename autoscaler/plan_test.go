package autoscaler_test

import (
	"fmt"
	"maps"
	"reflect"
	"testing"
	"time"

	"pgregory.net/rapid"

	. "scaler/autoscaler" //nolint:revive // every line here is about it
	"scaler/internal/testrig/seeded"
	"scaler/queue/ledger"
	"scaler/queue/state"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

// bench is a real state, with a scheduler that does at once what a plan says.
type bench struct {
	rapid.TB
	*state.State
	policy Policy
	now    time.Time
	keys   int
}

func newBench(t rapid.TB, maxNodes int) *bench {
	b := &bench{TB: t, State: state.New(ledger.Position{}), now: time.Unix(1e9, 0), policy: Policy{MaxNodes: maxNodes, IdleTimeout: new(30 * time.Second), Prefer: Preferences["balanced"], Pools: []Pool{
		{Name: "gpu", Size: sweep.Size{CPUs: 32, Mem: 128, GPUs: 2000}, MaxNodes: 1, NodesPerJob: 1},
		{Name: "big", Size: sweep.Size{CPUs: 32, Mem: 72}, MaxNodes: 2, NodesPerJob: 1},
		{Name: "small", Size: sweep.Size{CPUs: 24, Mem: 24}, MaxNodes: 4, NodesPerJob: 1},
	}}}
	b.SetTime(b.now)
	b.SetCluster(b.policy.Cluster())
	return b
}

func (b *bench) submit(tasks int, size sweep.Size, priority int) {
	b.keys++
	request := wire.SubmitRequest{Key: fmt.Sprint(b.keys), Limits: sweep.DefaultLimits(), Rows: sweep.Rows{{Count: tasks}}}
	request.Limits.Needs.Size, request.Limits.Priority = size, priority
	if _, err := b.Submit(request); err != nil {
		b.Fatal(err)
	}
}

func (b *bench) plan(after time.Duration) Decision {
	b.now = b.now.Add(after)
	b.SetTime(b.now)
	b.Dispatch()
	situation := Situation{Outlook: b.Outlook(), Policy: b.policy}
	decision := Plan(situation, b.now)
	if again := Plan(situation, b.now); !reflect.DeepEqual(decision, again) {
		b.Fatalf("%+v, and then %+v", decision, again)
	}
	for _, action := range decision.Actions {
		for _, pilot := range action.Apply(b.State, "job-") {
			b.SetJobID(pilot.ID, "1")
		}
		b.End(action.Pilot, sweep.Interrupted, action.Reason)
		b.Forget(action.Pilot, b.now)
	}
	return decision
}

func (b *bench) startJobs() {
	for _, pilot := range b.Pilots() {
		if pilot.Phase == ledger.Pending {
			_, _ = b.Join(wire.JoinRequest{Pilot: pilot.ID, Session: "S", Node: pilot.ID, Size: pilot.Size, Life: pilot.Walltime})
		}
	}
}

func (b *bench) held() map[string]int {
	byPool := map[string]int{}
	for _, pilot := range b.Pilots() {
		byPool[pilot.Pool]++
	}
	return byPool
}

func TestPlansKeepTheLimitsSettleAndReachZero(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		b := newBench(t, seeded.Int(t, 1, 8))
		b.policy.Pools[2].NodesPerJob = seeded.Int(t, 1, min(3, b.policy.MaxNodes))
		usesGPUs := false
		for range seeded.Int(t, 1, 5) {
			size := sweep.Size{CPUs: seeded.Pick(t, 1, 8, 24, 32), Mem: seeded.Pick[int64](t, 0, 10, 50), GPUs: seeded.Pick(t, 0, 0, 0, 500)}
			usesGPUs = usesGPUs || size.GPUs > 0
			b.submit(seeded.Pick(t, 1, 3, 500), size, seeded.Int(t, 0, 1))
			for round := 0; len(b.plan(3*time.Second).Actions) > 0; round++ {
				if held := b.held(); round > 10 || len(b.Pilots()) > b.policy.MaxNodes || held["small"] > 4 || held["big"] > 2 || held["gpu"] > 0 && !usesGPUs {
					t.Fatalf("after %d plans it holds %v", round, held)
				}
			}
			if len(b.Pilots()) == 0 {
				t.Fatal("no pilot was requested")
			} else if seeded.Pick(t, true, false) {
				b.startJobs()
			}
		}
		b.StopSweeps()
		for _, pilot := range b.Pilots() {
			b.End(pilot.ID, sweep.Interrupted, "")
			b.Forget(pilot.ID, b.now)
		}
		if b.plan(time.Minute); len(b.Pilots()) > 0 {
			t.Fatalf("with nothing to run it holds %v", b.held())
		}
	})
}

func TestOnlyThePoolsThatAreNeededGrow(t *testing.T) {
	type work struct {
		tasks int
		size  sweep.Size
	}
	for name, c := range map[string]struct {
		maxNodes int
		work     []work
		want     map[string]int
	}{
		"the smallest that fits":      {7, []work{{30, sweep.Size{CPUs: 1}}}, map[string]int{"small": 2}},
		"memory counts":               {7, []work{{3, sweep.Size{CPUs: 1, Mem: 13}}}, map[string]int{"small": 3}},
		"small tasks fill large room": {7, []work{{20, sweep.Size{CPUs: 1}}, {1, sweep.Size{CPUs: 4, Mem: 50}}}, map[string]int{"big": 1}},
		"no GPU node for CPU work":    {7, []work{{9999, sweep.Size{CPUs: 1}}}, map[string]int{"small": 4, "big": 2}},
		"unless no other fits":        {7, []work{{1, sweep.Size{CPUs: 1, Mem: 100}}}, map[string]int{"gpu": 1}},
		"each kind gets a pilot":      {3, []work{{9999, sweep.Size{CPUs: 1}}, {99, sweep.Size{CPUs: 1, GPUs: 1000}}, {1, sweep.Size{CPUs: 32}}}, map[string]int{"small": 1, "big": 1, "gpu": 1}},
	} {
		b := newBench(t, c.maxNodes)
		for _, w := range c.work {
			b.submit(w.tasks, w.size, 0)
		}
		if b.plan(0); !maps.Equal(b.held(), c.want) {
			t.Errorf("%s: got %v", name, b.held())
		}
	}
}

func TestEndlessWorkMakesRoomForAnotherPool(t *testing.T) {
	b := newBench(t, 3)
	b.submit(1e6, sweep.Size{CPUs: 1}, 0)
	b.plan(0)
	b.startJobs()
	b.submit(100, sweep.Size{CPUs: 1, GPUs: 1000}, 0)
	for range 5 {
		b.plan(time.Second)
	}
	if reason := b.plan(0).Reasons["gpu"]; !maps.Equal(b.held(), map[string]int{"small": 2, "gpu": 1}) || reason != "wants 50 pilots; the limit is 1" {
		t.Errorf("got %v: %s", b.held(), reason)
	}
	if reason := b.plan(0).Reasons["big"]; reason != "waiting tasks could use more; the limit for all pools is 3" {
		t.Errorf("big: %s", reason)
	}
}

func (b *bench) onlyBatchPools() {
	for i := range b.policy.Pools {
		pool := &b.policy.Pools[i]
		pool.Queues, pool.Walltime = true, 24*time.Hour
	}
	b.SetCluster(b.policy.Cluster())
}

func TestWorkGoesWhereItIsCheaper(t *testing.T) {
	for prefer, want := range map[string]string{"balanced": "big", "speed": "small"} {
		b := newBench(t, 7)
		b.policy.Prefer, b.policy.Pools[2].Cost = Preferences[prefer], 2
		b.submit(10, sweep.Size{CPUs: 1}, 0)
		if b.plan(0); !maps.Equal(b.held(), map[string]int{want: 1}) {
			t.Errorf("%s: got %v", prefer, b.held())
		}
	}
}

func TestAStuckPoolHoldsNoWorkHostageAndKeepsItsPlace(t *testing.T) {
	for maxNodes, want := range map[int]map[string]int{7: {"small": 2, "big": 2}, 2: {"small": 1, "big": 1}, 1: {"big": 1}} {
		b := newBench(t, maxNodes)
		b.onlyBatchPools()
		b.submit(48, sweep.Size{CPUs: 1}, 0)
		b.plan(0)
		if b.plan(time.Minute); b.held()["big"] > 0 {
			t.Errorf("%d: after a minute it holds %v", maxNodes, b.held())
		}
		for range 5 {
			b.plan(20 * time.Second)
		}
		if !maps.Equal(b.held(), want) {
			t.Errorf("%d: got %v", maxNodes, b.held())
		}
	}
}

func TestAPartOfAGPUNodeHasRoomForItsShares(t *testing.T) {
	b := newBench(t, 1)
	b.policy.Pools[0].Shares, b.policy.Pools[0].Size = true, sweep.Size{CPUs: 32, Mem: 128 << 30, GPUs: 4000}
	b.SetCluster(b.policy.Cluster())
	b.submit(3, sweep.Size{CPUs: 2, GPUs: 600}, 0)
	if got := b.plan(0).Actions[0].Job.Asked; !got.Equal(sweep.Size{CPUs: 6, Mem: 96 << 30, GPUs: 3000}) {
		t.Errorf("it asked for %s", got)
	}
}

func TestADeclaredTimeShortensTheWalltimeAndKeepsUnknownTasksOff(t *testing.T) {
	b := newBench(t, 7)
	b.onlyBatchPools()
	request := wire.SubmitRequest{Key: "K", Limits: sweep.DefaultLimits(), Rows: sweep.Rows{{Count: 2}}}
	request.Limits.Needs.Time = 20 * time.Minute
	if _, err := b.Submit(request); err != nil {
		t.Fatal(err)
	}
	if job := b.plan(0).Actions[0].Job; job.Walltime < 40*time.Minute || job.Walltime > 2*time.Hour {
		t.Errorf("it asked for %s", job.Walltime)
	}
	b.submit(2, sweep.Size{CPUs: 1}, 0)
	if actions := b.plan(0).Actions; len(actions) != 1 || actions[0].Job.Walltime != 24*time.Hour {
		t.Errorf("for tasks of unknown length: %+v", actions)
	}
}

func TestASuccessorIsRequestedAQueueWaitAhead(t *testing.T) {
	checkpointed, throttled := sweep.DefaultLimits(), sweep.DefaultLimits()
	checkpointed.Checkpoint, throttled.MaxRunning = sweep.Checkpoint{Signal: 10, Ahead: time.Minute, ExitCode: 85}, 1
	for tasks, limits := range map[int]sweep.Limits{1: checkpointed, 100: throttled} {
		b := newBench(t, 7)
		b.onlyBatchPools()
		limits.Pools = []string{"small"}
		if _, err := b.Submit(wire.SubmitRequest{Key: "K", Limits: limits, Rows: sweep.Rows{{Count: tasks}}}); err != nil {
			t.Fatal(err)
		}
		b.plan(0)
		b.plan(time.Hour)
		b.startJobs()
		if b.plan(0); len(b.plan(22*time.Hour).Actions) > 0 {
			t.Errorf("%d tasks: it is too early", tasks)
		}
		if b.plan(61 * time.Minute); len(b.plan(time.Minute).Actions) > 0 || b.held()["small"] != 2 {
			t.Errorf("%d tasks: it holds %v", tasks, b.held())
		}
	}
}

func TestATaskThatRunsOnceIsNotGivenAGuessAtItsMemory(t *testing.T) {
	b := newBench(t, 1)
	b.policy.Pools[2].Shares = true
	request := wire.SubmitRequest{Key: "K", Limits: sweep.DefaultLimits(), Rows: sweep.Rows{{Count: 1}}}
	request.Limits.Reruns = 0
	if _, err := b.Submit(request); err != nil {
		t.Fatal(err)
	}
	if got := b.plan(0).Actions[0].Job.Asked; !got.Equal(b.policy.Pools[2].Size) {
		t.Errorf("it asked for %s", got)
	}
}
