package state

import (
	"bytes"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"testing"
	"time"

	"pgregory.net/rapid"

	"scaler/internal/codec"
	"scaler/internal/testrig/seeded"
	"scaler/queue/ledger"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

// world is a state, the replay of its ledger, and pilots that do as a test says.
type world struct {
	rapid.TB
	*State
	replay *State
}

var testCluster = Cluster{Shared: map[string]int{"licence": 2}, Pools: []wire.Pool{
	{Name: "small", Size: sweep.Size{CPUs: 2, Mem: 4 << 30}}, {Name: "big", Size: sweep.Size{CPUs: 4, Mem: 16 << 30}},
}}

func newWorld(t rapid.TB) *world {
	w := &world{TB: t, State: New(ledger.Position{}), replay: New(ledger.Position{})}
	w.SetTime(time.Unix(1e9, 0).UTC())
	w.SetCluster(testCluster)
	w.replay.SetCluster(testCluster)
	return w
}

// commit dispatches, and folds what was decided into the replay, by way of its encoding.
func (w *world) commit() {
	w.Dispatch()
	for seq, batch := range w.Take().Draft.Batches {
		var stored ledger.Batch
		if err := codec.Unmarshal(codec.Marshal(batch), &stored); err != nil {
			w.Fatal(err)
		}
		for _, record := range stored.Records {
			w.replay.Apply(seq, stored.Time, record)
		}
	}
}

// restore replaces the replay by its snapshot, which must hold all that the live state's does.
func (w *world) restore() {
	restored, err := Restore(w.replay.Save().State, ledger.Position{})
	if err != nil {
		w.Fatal(err)
	} else if !bytes.Equal(restored.Save().State, w.Save().State) {
		w.Fatal("the replay's snapshot differs from the live state's")
	}
	w.replay = restored
	w.replay.SetCluster(testCluster)
}

func (w *world) wait(d time.Duration) {
	w.SetTime(w.now.Add(d))
	w.Tick()
	w.commit()
}

func (w *world) submit(tasks int, change func(*wire.SubmitRequest)) error {
	request := wire.SubmitRequest{
		Key: fmt.Sprint("K", w.outcome.Draft.End().Data), Limits: sweep.DefaultLimits(), Rows: sweep.Rows{{Count: tasks, Step: 1}}, Launch: []byte{0},
	}
	change(&request)
	_, err := w.Submit(request)
	w.commit()
	return err
}

func (w *world) join(pool int, node string) {
	kind := testCluster.Pools[pool]
	id := w.RequestJob(kind.Name, ledger.Job{Asked: kind.Size}, 1, "job-")[0].ID
	if _, err := w.Join(wire.JoinRequest{Pilot: id, Session: wire.Session(id), Node: node, Size: kind.Size}); err != nil {
		w.Fatal(err)
	}
	w.commit()
}

// finish ends the first task of a lease.
func (w *world) finish(lease *leaseState, result sweep.Result) {
	result.Task = lease.positions(func(*heldTask) bool { return true })[0]
	w.report(lease, wire.LeaseReport{Results: []sweep.Result{result}})
}

func (w *world) report(lease *leaseState, part wire.LeaseReport) {
	part.Lease = lease.id
	if err := w.Report(&wire.Report{Pilot: lease.pilot.ID, Leases: []*wire.LeaseReport{&part}}); err != nil {
		w.Fatal(err)
	}
	w.commit()
}

// run ends tasks, the oldest first, until none runs.
func (w *world) run(outcome func(*leaseState) sweep.Result) {
	for range 100_000 {
		if len(w.leases) == 0 {
			if w.wait(time.Minute); len(w.leases) == 0 {
				return
			}
		}
		w.finish(inOrder(w.leases)[0], outcome(inOrder(w.leases)[0]))
	}
	w.Fatal("the work never ends")
}

func (w *world) tasks(s *State, id int) []wire.TaskStatus {
	s.SetTime(w.now)
	page, err := s.Tasks(wire.TasksRequest{Sweep: id, Span: sweep.Span{End: sweep.MaxTasks}})
	if err != nil {
		w.Fatal(err)
	}
	return page.Tasks
}

func (w *world) check() {
	for id, sw := range w.sweeps {
		if live, replayed := w.tasks(w.State, id), w.tasks(w.replay, id); !reflect.DeepEqual(live, replayed) {
			w.Fatalf("sweep %d is\n%+v\nand replays as\n%+v", id, live, replayed)
		}
		w.checkSweep(sw)
		w.checkSweep(w.replay.sweeps[id])
	}
	for _, pilot := range w.Status().Pilots {
		if !pilot.Size.Holds(pilot.Booked, nil) || w.booked["licence"] > 2 {
			w.Fatalf("overbooked: %+v, %v", pilot, w.booked)
		}
	}
}

func (w *world) checkSweep(sw *sweepState) {
	places := map[int]int{}
	for q := range sw.waiting {
		for _, position := range q.tasks.ToArray() {
			places[int(position)]++
		}
	}
	for _, lease := range sw.leases {
		for held := range lease.holding {
			if home := sw.history(held.position).home; !held.void {
				if places[held.position]++; sw.after.SameNode && home != lease.pilot {
					w.Fatalf("follower %d:%d is away from home", sw.id, held.position)
				}
			}
		}
	}
	for position := range sw.tasks.size() {
		state, want := sw.tasks.get(position).state(), 0
		if state == sweep.Queued || state == sweep.Running {
			want = 1
		}
		if places[position] != want || (sw.unfinished() > 0) != (w.active[sw.id] != nil) {
			w.Fatalf("task %d:%d is in state %d, and in %d places", sw.id, position, state, places[position])
		}
		for _, first := range sw.each {
			if twin := first.tasks.get(position).state(); state == sweep.Queued && !sw.after.SameNode && twin != sweep.Done && len(first.dependants) == 1 {
				w.Fatalf("task %d:%d is queued behind one in state %d", sw.id, position, twin)
			}
		}
	}
}

var (
	succeeds = sweep.Result{Runtime: time.Millisecond}
	fails    = sweep.Result{Ending: sweep.Errored, Exit: 1, Runtime: time.Millisecond}
)

func (w *world) anySubmission(t *rapid.T) {
	_ = w.submit(6, func(r *wire.SubmitRequest) { // some are refused, which is as good a case
		r.Limits.Retries, r.Limits.Reruns, r.Paused = seeded.Int(t, 0, 1), seeded.Pick(t, 0, 1, 5), seeded.Int(t, 0, 2) == 0
		r.Limits.Needs.Size.Resources = seeded.Pick(t, nil, nil, map[string]int{"licence": 1})
		if seeded.Pick(t, false, true) {
			r.Classes = sweep.Classes{Needs: []sweep.Needs{{Size: sweep.Size{CPUs: 4}}, {}}, ByRow: []byte{1, 0, 0, 0, 1, 0, 1, 0, 0, 0, 1, 0}}
		}
		if earlier := []string{strconv.Itoa(seeded.Int(t, 0, w.lastSweep))}; earlier[0] != "0" {
			r.After = seeded.Pick(t, wire.After{All: earlier}, wire.After{Each: earlier}, wire.After{Each: earlier, SameNode: true})
		} else if r.Spec.Name = "named"; w.byName["named"] != nil {
			r.Existing, r.Rows = 6, nil
		}
	})
}

func (w *world) anyEvent(t *rapid.T) {
	some := wire.Selection{Sweep: strconv.Itoa(seeded.Int(t, 0, w.lastSweep)), Ranges: seeded.Pick(t, nil, []sweep.Range{{First: 1, Last: 2, Step: 1}})}
	switch event := seeded.Int(t, 0, 19); {
	case event <= 1:
		w.anySubmission(t)
	case event <= 3:
		w.join(seeded.Int(t, 0, 1), fmt.Sprint("n", w.lastPilot))
	case event == 4:
		w.End(fmt.Sprint("p", seeded.Int(t, 0, w.lastPilot)), seeded.Pick(t, sweep.Lost, sweep.Interrupted), "gone")
	case event == 5:
		_, _ = w.Cancel(some)
	case event == 6:
		_, _ = w.Retry(wire.RetryRequest{Selection: some, Needs: sweep.Needs{Size: sweep.Size{CPUs: seeded.Pick(t, 0, 0, 3)}}})
	case event == 7:
		_, _ = w.Pause(wire.PauseRequest{Name: some.Sweep, Paused: seeded.Int(t, 0, 3) == 0})
	case event == 8:
		_, _ = w.Remove(wire.RemoveRequest{Sweep: seeded.Int(t, 0, w.lastSweep), Force: seeded.Int(t, 0, 3) == 0})
	case event == 9 || len(w.leases) == 0:
		w.wait(time.Second)
	case event == 10:
		lease := seeded.Pick(t, inOrder(w.leases)...)
		w.report(lease, wire.LeaseReport{Returned: lease.positions(func(*heldTask) bool { return true }), Unfit: seeded.Pick(t, "", "", "no")})
	default:
		w.finish(seeded.Pick(t, inOrder(w.leases)...), seeded.Pick(t, succeeds, succeeds, fails, fails, fails,
			sweep.Result{Ending: sweep.Evicted, PeakMem: 3 << 30}, sweep.Result{Ending: sweep.Requeued}))
	}
	w.commit()
}

func TestAnyHistoryReplaysAndCanBeFinished(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		w := newWorld(t)
		for range 120 {
			if w.anyEvent(t); seeded.Int(t, 0, 9) == 0 {
				w.restore()
			}
			w.check()
		}
		if seeded.Pick(t, false, true) { // a restored state must do to carry on from, too
			now := w.now
			w.State, _ = Restore(w.Save().State, w.outcome.Draft.End())
			w.SetTime(now)
			w.SetCluster(testCluster)
		}
		for _, pilot := range w.pilotsInOrder() {
			w.End(pilot.ID, sweep.Interrupted, "gone")
		}
		for id := range w.sweeps {
			_, _ = w.Pause(wire.PauseRequest{Name: strconv.Itoa(id)})
		}
		w.join(1, "last")
		w.run(func(*leaseState) sweep.Result { return succeeds })
		if w.check(); w.HasWork() {
			for id, sw := range w.active {
				t.Errorf("sweep %d is left, after %+v, with %v", id, sw.after, sw.tasks.counts)
			}
		}
	})
}

func fourNodes(t *testing.T, tasks int) *world {
	w := newWorld(t)
	for _, node := range []string{"bad", "a", "b", "c"} {
		w.join(0, node)
	}
	if err := w.submit(tasks, func(*wire.SubmitRequest) {}); err != nil {
		t.Fatal(err)
	}
	return w
}

func TestABadNodeCostsNoTask(t *testing.T) {
	w := fourNodes(t, 200)
	w.run(func(lease *leaseState) sweep.Result {
		if lease.pilot.Node == "bad" {
			return fails
		}
		return succeeds
	})
	if status := w.Status(); status.Sweeps[0].Tasks[sweep.Done] != 200 || len(status.BadNodes) != 1 || status.BadNodes[0].Site != "bad" {
		t.Errorf("got %+v", status)
	}
	if w.wait(banTime); len(w.badNodes) > 0 {
		t.Error("it is set aside for good")
	}
}

func TestBrokenAndFlakyTasksBlameNoNode(t *testing.T) {
	for name, broken := range map[string]func(position, attempt int) bool{
		"all":          func(int, int) bool { return true },
		"a run":        func(position, _ int) bool { return position >= 100 && position < 160 },
		"every fourth": func(position, _ int) bool { return position%4 == 0 },
		"by chance":    func(position, attempt int) bool { return uint32(position*7+attempt)*2654435761>>16%5 == 0 },
	} {
		w := fourNodes(t, 2000)
		w.run(func(lease *leaseState) sweep.Result {
			if held := lease.held(lease.positions(func(*heldTask) bool { return true })[0]); broken(held.position, held.attempt) {
				return fails
			}
			return succeeds
		})
		again := slices.DeleteFunc(w.tasks(w.State, 1), func(task wire.TaskStatus) bool { return task.Attempts == 1 })
		if w.check(); len(w.badNodes) > 0 || w.HasWork() || len(again) > 4*3 || name == "all" && len(again) > 0 {
			t.Errorf("%s: %d tasks ran again, and the status is %+v", name, len(again), w.Status())
		}
	}
}

func TestASweepThatOnlyFailsIsPausedAfterTenCoreHours(t *testing.T) {
	w := fourNodes(t, 1000)
	w.run(func(*leaseState) sweep.Result { return sweep.Result{Ending: sweep.Errored, Runtime: time.Hour} })
	if status := w.Status().Sweeps[0]; status.Hold != sweep.Failing || status.Tasks[sweep.Failed] > 10+8+maxStreak {
		t.Errorf("got %+v", status)
	}
}

func TestAnEvictedTaskMovesUpUntilNoNodeHasMore(t *testing.T) {
	w := newWorld(t)
	w.join(0, "small")
	if err := w.submit(1, func(*wire.SubmitRequest) {}); err != nil {
		t.Fatal(err)
	}
	w.join(1, "big")
	var history []string
	w.run(func(lease *leaseState) sweep.Result {
		history = append(history, fmt.Sprint(lease.pilot.Node, lease.booked.Mem>>30))
		return sweep.Result{Ending: sweep.Evicted, PeakMem: max(1<<30, lease.booked.Mem)}
	})
	if want := []string{"small0", "small2", "small4", "big8", "big16"}; !slices.Equal(history, want) || w.Status().Sweeps[0].Tasks[sweep.Failed] != 1 {
		t.Errorf("it ran with %v", history)
	}
}

func TestATaskThatKillsItsPilotsSparesItsNeighboursReruns(t *testing.T) {
	for _, reruns := range []int{1, 2, 5} {
		w := newWorld(t)
		if err := w.submit(40, func(r *wire.SubmitRequest) { r.Limits.Reruns = reruns }); err != nil {
			t.Fatal(err)
		}
		const culprit = 2
		for round := 0; w.HasWork() && round < 1000; round++ {
			if len(w.leases) == 0 {
				w.join(1, fmt.Sprint("n", round))
			}
			if live := w.sweeps[1].liveAttempts(w.now)[culprit]; live != nil {
				w.End(live.Where.Pilot, sweep.Lost, "killed")
				w.commit()
			} else {
				w.finish(inOrder(w.leases)[0], sweep.Result{Runtime: time.Second})
			}
		}
		for _, task := range w.tasks(w.State, 1) {
			if guilty := task.Position == culprit; guilty && (task.State != sweep.Failed || task.Attempts != reruns+1) || !guilty && (task.State != sweep.Done || task.Attempts > 3) {
				t.Errorf("with %d reruns: %+v", reruns, task)
			}
		}
	}
}

func TestRemovedSweepsLeaveNothingWithTheirPilotButKeepTheirShareOfIt(t *testing.T) {
	w := newWorld(t)
	w.join(0, "node")
	runOne := func() {
		if err := w.submit(1, func(*wire.SubmitRequest) {}); err != nil {
			t.Fatal(err)
		}
		w.run(func(*leaseState) sweep.Result { return sweep.Result{Runtime: time.Second} })
	}
	for range 99 {
		runOne()
		w.remove(w.sweeps[w.lastSweep])
		w.commit()
	}
	runOne()
	w.restore()
	usages, _ := w.Usages([]int{w.lastSweep})
	if pilot := w.byAge[0]; len(pilot.served) != 2 || math.Abs(usages[w.lastSweep].Held-pilot.heldFor(w.now)/100) > 1e-6 {
		t.Errorf("the pilot has served %v, and %g of its %g core-seconds go to the last sweep", pilot.served, usages[w.lastSweep].Held, pilot.heldFor(w.now))
	}
}

func FuzzTable(f *testing.F) {
	f.Add([]byte{5, 4, 0x80, 0x10, 2})
	f.Fuzz(func(t *testing.T, data []byte) {
		var first, second table
		if first.UnmarshalBinary(data) != nil {
			return
		}
		again, _ := first.MarshalBinary()
		if err := second.UnmarshalBinary(again); err != nil || second.counts != first.counts {
			t.Fatalf("%v became %v: %v", first.counts, second.counts, err)
		}
		for position := range first.size() {
			if first.get(position) != second.get(position) {
				t.Fatalf("task %d differs", position)
			}
		}
	})
}
