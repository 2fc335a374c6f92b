package simulate

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"scaler/autoscaler"
	"scaler/internal/testrig/seeded"
	"scaler/queue/ledger"
	"scaler/queue/sweep"
)

func newSite(maxNodes int, wait time.Duration) Site {
	pool := autoscaler.Pool{
		Name: "a", Queues: true, Shares: true, Size: sweep.Size{CPUs: 32, Mem: 64 << 30}, NodeCPUs: 32, NodesPerJob: 1, MaxNodes: maxNodes, Walltime: 24 * time.Hour,
	}
	policy := autoscaler.Policy{Pools: []autoscaler.Pool{pool}, MaxNodes: maxNodes, Prefer: autoscaler.Preferences["balanced"]}
	return Site{Policy: policy, Waits: []time.Duration{wait}, Boot: 10 * time.Second}
}

func batch(n int, submit, runtime time.Duration, cores int) []Task {
	return slices.Repeat([]Task{{submit, runtime, sweep.Size{CPUs: cores}}}, n)
}

type request struct {
	ledger.Job
	at time.Duration
}

type outcome struct {
	Result
	requests    []request
	mostPending int
	pilotsAt    map[time.Duration]int // by the minute
}

func play(t rapid.TB, tasks []Task, site Site) outcome {
	t.Helper()
	o := outcome{pilotsAt: map[time.Duration]int{}}
	result, err := Run(tasks, site, func(situation autoscaler.Situation, now time.Time) autoscaler.Decision {
		at, pending := now.Sub(time.Unix(0, 0)), 0
		if len(situation.Pilots) > site.Policy.MaxNodes || at > 10_000*time.Hour {
			t.Fatalf("after %s it holds %d pilots", at, len(situation.Pilots))
		}
		for _, pilot := range situation.Pilots {
			if pilot.Phase == ledger.Pending {
				pending++
			}
		}
		o.mostPending, o.pilotsAt[at.Truncate(time.Minute)] = max(o.mostPending, pending), len(situation.Pilots)
		decision := autoscaler.Plan(situation, now)
		for _, action := range decision.Actions {
			if action.Verb == autoscaler.Request {
				o.requests = append(o.requests, request{action.Job, at})
			}
		}
		return decision
	})
	if o.Result = result; err != nil || result.Unfinished > 0 && site.Policy.Budget == 0 {
		t.Fatalf("%v: %+v", err, result)
	}
	return o
}

func TestAnyWorkEndsWithinEveryLimit(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		site := newSite(seeded.Int(t, 1, 6), seeded.Pick(t, 0, 30*time.Second, 10*time.Minute))
		pool := &site.Policy.Pools[0]
		site.Exclusive, site.Policy.Budget = seeded.Pick(t, false, true), seeded.Pick(t, 0, 0, 3.0, 100)
		pool.MaxPending, pool.Walltime = seeded.Int(t, 0, 2), seeded.Pick(t, time.Hour, 24*time.Hour)
		site.Policy.Prefer = autoscaler.Preferences[seeded.Pick(t, "speed", "balanced", "cost")]
		var tasks []Task
		for range seeded.Int(t, 1, 4) {
			some := batch(seeded.Pick(t, 1, 5, 40), time.Duration(seeded.Int(t, 0, 600))*time.Second, seeded.Pick(t, 0, 3*time.Second, 4*time.Minute), seeded.Pick(t, 1, 1, 8, 32))
			some[0].Runtime, some[0].Size.Mem = seeded.Pick(t, time.Second, 40*time.Minute), seeded.Pick[int64](t, 0, 0, 60<<30)
			tasks = append(tasks, some...)
		}
		o := play(t, tasks, site)
		if o.Idle < 0 || o.Held > cmp.Or(site.Policy.Budget, math.Inf(1)) || o.mostPending > cmp.Or(pool.MaxPending, math.MaxInt) || o.Jobs > 20+2*len(tasks) {
			t.Fatalf("got %+v, with %d pending", o.Result, o.mostPending)
		}
	})
}

func TestOneTaskCostsWhatArithmeticSays(t *testing.T) {
	o := play(t, batch(1, 0, time.Hour, 4), newSite(4, 30*time.Second))
	if idle := 4 * (10 + 10) / 3600.0; o.Burst != 30+10+3600 || math.Abs(o.Idle-idle) > 1e-9 || o.Jobs != 1 {
		t.Errorf("got %+v", o.Result)
	}
	if job := o.requests[0]; !job.Asked.Equal(sweep.Size{CPUs: 4, Mem: 8 << 30}) || job.Walltime != 24*time.Hour {
		t.Errorf("it asked for %+v", job)
	}
}

func TestTasksOfUnknownLengthAllGetPilotsAtOnce(t *testing.T) {
	if o := play(t, batch(10, 0, 2*time.Hour, 32), newSite(10, time.Minute)); o.Jobs != 10 || o.requests[9].at != 0 {
		t.Errorf("got %+v", o.requests)
	}
}

func TestPilotsBridgeShortGapsWhenTheQueueIsSlow(t *testing.T) {
	tasks := batch(128, 0, 2*time.Minute, 1)
	for burst := range 9 { // each comes 20 s after the last has ended
		tasks = append(tasks, batch(128, time.Duration(270+140*burst)*time.Second, 2*time.Minute, 1)...)
	}
	if o := play(t, tasks, newSite(4, 2*time.Minute)); o.Jobs != 4 {
		t.Errorf("got %+v", o.Result)
	}
}

func TestATrickleGathersOnOnePilot(t *testing.T) {
	tasks := batch(320, 0, time.Minute, 1)
	for i := range 200 {
		tasks = append(tasks, batch(1, time.Duration(100+3*i)*time.Second, time.Minute, 1)...)
	}
	if o := play(t, tasks, newSite(10, 30*time.Second)); o.pilotsAt[0] != 10 || o.pilotsAt[2*time.Minute] != 1 {
		t.Errorf("it held %v", o.pilotsAt)
	}
}

func TestSmallPilotsGiveWay(t *testing.T) {
	few := batch(4, 0, 5*time.Minute, 1)
	if o := play(t, append(few, batch(2000, time.Minute, 5*time.Minute, 1)...), newSite(4, 30*time.Second)); o.requests[0].Asked.CPUs != 1 || o.Burst > 5400 {
		t.Errorf("to a burst: %+v", o.Result)
	}
	if o := play(t, append(few, batch(1, time.Minute, time.Minute, 32)...), newSite(4, 30*time.Second)); o.Burst > 450 {
		t.Errorf("to a large task: %+v", o.Result)
	}
}

func TestWholeNodesAreNoticed(t *testing.T) {
	site := newSite(20, 30*time.Second)
	site.Exclusive = true
	o := play(t, append(batch(20, 0, time.Hour, 1), batch(40, 2*time.Hour, time.Hour, 1)...), site)
	if last := o.requests[len(o.requests)-2:]; last[0].at != 2*time.Hour || o.Held > 3.2*32 || last[1].Asked.CPUs != 32 {
		t.Errorf("%+v, ending with %+v", o.Result, last)
	}
}

func TestNoPilotIsRequestedThatWouldComeTooLate(t *testing.T) {
	tasks := append(batch(1, 0, 10*time.Second, 32), batch(20, 625*time.Second, 10*time.Second, 32)...)
	site := newSite(10, 10*time.Minute)
	site.Policy.Prefer = autoscaler.Preferences["speed"]
	if o := play(t, tasks, site); o.Jobs != 1 {
		t.Errorf("got %+v", o.requests)
	}
}

func TestWalltimeFollowsTheWork(t *testing.T) {
	o := play(t, append(batch(64, 0, time.Minute, 1), batch(64, 20*time.Minute, time.Minute, 1)...), newSite(2, 30*time.Second))
	if first, last := o.requests[0], o.requests[len(o.requests)-1]; first.Walltime != 24*time.Hour || last.Walltime > time.Hour {
		t.Errorf("got %+v", o.requests)
	}
	site := newSite(1, 10*time.Minute)
	site.Policy.Pools[0].Walltime = time.Hour
	site.Policy.IdleTimeout = new(time.Second)
	if o := play(t, batch(6, 0, 25*time.Minute, 32), site); o.Jobs != 3 || o.Idle > 1 {
		t.Errorf("no third task should start on a pilot: %+v", o.Result)
	}
}

func TestTheDialTradesTimeForCost(t *testing.T) {
	var tasks []Task
	for i := range 10 {
		tasks = append(tasks, batch(300, time.Duration(5*i)*time.Minute, 15*time.Second, 1)...)
	}
	var results []Result
	for _, prefer := range []string{"speed", "balanced", "cost"} {
		site := newSite(20, time.Minute)
		site.Policy.Prefer = autoscaler.Preferences[prefer]
		results = append(results, play(t, tasks, site).Result)
	}
	if !slices.IsSortedFunc(results, func(a, b Result) int { return cmp.Or(cmp.Compare(a.Burst, b.Burst), -1) }) || results[0].Idle <= results[1].Idle || results[1].Idle <= results[2].Idle {
		t.Errorf("got %+v", results)
	}
}

func TestMinNodesStay(t *testing.T) {
	site := newSite(4, time.Minute)
	site.Policy.Pools[0].MinNodes = 1
	if o := play(t, batch(8, time.Hour, time.Minute, 1), site); o.Burst != 60 || o.Jobs != 1 {
		t.Errorf("got %+v", o.Result)
	}
}

func TestTracesAreReadAsSaved(t *testing.T) {
	for _, text := range []string{"submit_s,runtime_s,cores\n1,2.5,4\n", "My jobs\r\n\r\nCores;Runtime_S;Submit_S;mem_mb\r\n4;2,5;1;\r\n;;;\r\n"} {
		if tasks, err := ReadTrace(strings.NewReader(text)); err != nil || len(tasks) != 1 || tasks[0].Runtime != 2500*time.Millisecond || tasks[0].Submit != time.Second || tasks[0].Size.CPUs != 4 {
			t.Errorf("%q: got %v, %v", text, tasks, err)
		}
	}
	for text, want := range map[string]string{"a,b\n1,2\n": "needs a column runtime_s", "runtime_s\n-1\n": "row 1", "runtime_s\nNaN\n": "must be a number", "runtime_s;mem_mb\n1;1.200\n": "whole number"} {
		if _, err := ReadTrace(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v", text, err)
		}
	}
}
