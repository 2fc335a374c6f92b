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
	b := &bench{TB: t, State: state.New(ledger.Position{}), now: time.Unix(1e9, 0), policy: Policy{MaxNodes: maxNodes, IdleTimeout: 30 * time.Second, Pools: []Pool{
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
	snapshot := Snapshot{Snapshot: b.Snapshot(), Policy: b.policy}
	decision := Plan(snapshot, b.now)
	if again := Plan(snapshot, b.now); !reflect.DeepEqual(decision, again) {
		b.Fatalf("%+v, and then %+v", decision, again)
	}
	for _, action := range decision.Actions {
		for _, pool := range b.policy.Pools {
			for i := 0; i < action.Count && pool.Name == action.Pool; i += pool.NodesPerJob {
				for _, pilot := range b.RequestJob(pool.Name, pool.Size, pool.NodesPerJob, "job-") {
					b.SetJobID(pilot.ID, "1")
				}
			}
		}
		b.End(action.Pilot, sweep.Interrupted, action.Reason)
		b.Forget(action.Pilot)
	}
	return decision
}

func (b *bench) startJobs() {
	for _, pilot := range b.Pilots() {
		if pilot.Phase == ledger.Pending {
			_, _ = b.Join(wire.JoinRequest{Pilot: pilot.ID, Session: "S", Node: pilot.ID, Size: pilot.Size})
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
			b.Forget(pilot.ID)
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
}
