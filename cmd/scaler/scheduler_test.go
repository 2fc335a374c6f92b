package main

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"scaler/internal/testrig"
	"scaler/internal/testrig/fake"
)

// onFake returns a user of a SLURM that can be made to fail, whose nodes take one task each.
func onFake(t *testing.T) (*fake.Cluster, *testrig.User) {
	t.Parallel()
	cluster := fake.New(t, "slurm")
	return cluster, testrig.NewUser(t, append(cluster.Env(), "SCALER_NODE_CPUS=1")...)
}

func awaitJobs(t *testing.T, cluster *fake.Cluster, n int) {
	t.Helper()
	testrig.Eventually(t, func() error {
		live := len(cluster.State().Live())
		return testrig.Unless(live == n, "%d jobs are live, not %d", live, n)
	})
}

func TestAllPilotsAreRequestedAtOnceAndOnlySurplusOnesWithdrawn(t *testing.T) {
	cluster, u := onFake(t)
	cluster.SetNodes(0)
	u.OK("up", "--max-nodes=10")
	u.OK("submit", array(10), "true")
	awaitJobs(t, cluster, 10)
	u.OK("cancel", "1:2-10")
	awaitJobs(t, cluster, 1)
	time.Sleep(3 * time.Second) // for any churn to show
	cluster.SetNodes(10)
	u.Start("wait", "1").Expect(1, "1 done, 9 cancelled")
	if state := cluster.State(); len(state.Jobs) != 10 || state.Jobs[0].Phase == fake.Cancelled {
		t.Errorf("%d jobs were submitted, and the oldest is in phase %d", len(state.Jobs), state.Jobs[0].Phase)
	}
}

func TestASubmissionThatTimedOutIsFoundNotRepeated(t *testing.T) {
	cluster, u := onFake(t)
	cluster.SetNodes(0)
	cluster.Inject(fake.Fault{Command: "sbatch", Reply: testrig.Recorded(t, "slurm/controller-down", "-J ghost"), Anyway: true})
	u.OK("up", "--max-nodes=2")
	u.OK("submit", array(5), "true")
	u.Await(func(s testrig.Status) bool { return len(s.Pilots) == 2 && s.Pilots[1].JobID == "2" })
	u.OK("down")
	if state := cluster.State(); len(state.Jobs) != 2 || len(state.Live()) != 0 {
		t.Errorf("%d jobs were submitted, and %d are left", len(state.Jobs), len(state.Live()))
	}
}

func TestAHungOrLyingSchedulerHoldsNothingUp(t *testing.T) {
	cluster, u := onFake(t)
	u.OK("up", "--max-nodes=2")
	u.OK("submit", array(6), "--shell", gated)
	u.AwaitLines("started", 2)
	polls := cluster.State().Calls["squeue"]
	cluster.Inject(fake.Fault{Command: "squeue", Times: 1}, fake.Fault{Command: "squeue", Hang: true})
	signal(t, u.Status().Server.PID, syscall.SIGKILL)
	u.OK("up") // which polls at once, and hears of no job
	testrig.Eventually(t, func() error { return testrig.Unless(cluster.State().Calls["squeue"] >= polls+2, "it does not poll") })
	u.Write("go", "")
	u.Start("wait", "1").Expect(0, "6 done")
	expectEachOnce(u, "started", 6)
	if state := cluster.State(); len(state.Jobs) != 2 {
		t.Errorf("%d jobs were submitted", len(state.Jobs))
	}
	cluster.Inject()
	signal(t, u.Status().Server.PID, syscall.SIGKILL) // sooner than the hung command's deadline
}

func TestPilotsThatFailAtStartPauseThePool(t *testing.T) {
	cluster, u := onFake(t)
	cluster.Edit(func(s *fake.State) { s.Preamble = "echo libfoo.so: not found >&2; exit 1" })
	u.OK("up", "--max-nodes=2")
	u.Start("run", array(2), "true").Expect(2, "libfoo.so: not found", "3 times in a row", "scaler pool resume small")
	if state, status := cluster.State(), u.Status(); len(state.Jobs) > 6 || status.Tasks.Queued != 2 || !status.Pools[0].Paused {
		t.Fatalf("after %d jobs the status is %+v", len(state.Jobs), status)
	}
	cluster.Edit(func(s *fake.State) { s.Preamble = "" })
	u.OK("pool", "resume", "small")
	u.Start("wait", "1").Expect(0, "2 done")
}

func TestPreemptionIsNoFailure(t *testing.T) {
	cluster, u := onFake(t)
	run := u.Start("run", "--max-nodes=2", "--reruns=1", array(2), "--shell", gated)
	for round := range 4 {
		u.AwaitLines("started", 2+round)
		cluster.Edit(func(s *fake.State) { s.Live()[0].End(fake.Preempted) })
	}
	u.AwaitLines("started", 6)
	u.Write("go", "")
	run.Expect(0, "2 done")
	if peak := cluster.State().Peak; peak != 2 {
		t.Errorf("there were %d jobs at once", peak)
	}
}

func TestDownAfterACrashCancelsRunningAndPendingJobs(t *testing.T) {
	cluster, u := onFake(t)
	cluster.SetNodes(3)
	u.OK("up", "--max-nodes=8")
	u.OK("submit", array(8), "--shell", gated)
	awaitJobs(t, cluster, 8)
	signal(t, u.AwaitRunning(3).Server.PID, syscall.SIGKILL)
	u.OK("down")
	if live := cluster.State().Live(); len(live) != 0 || u.Status().Tasks.Queued != 8 {
		t.Errorf("%d jobs are left, and the status is %+v", len(live), u.Status())
	}
}

func TestWorkNeverFallsBackToTheLoginNode(t *testing.T) {
	_, u := onFake(t)
	u.OK("run", "true")
	u.OK("down")
	scaler := strings.TrimSpace(u.Spawn("sh", "-c", "command -v scaler").Expect(0).Stdout)
	withSlurm := u.Env
	u.Env = []string{"HOME=" + u.Home, "PATH=/nowhere"}
	u.Spawn(scaler, "run", "/bin/true").Expect(2, "has used slurm", "--scheduler local")
	u.Env = withSlurm
}
