package main

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"scaler/internal/testrig"
)

func onLab(t *testing.T) (*testrig.Lab, *testrig.User) {
	t.Parallel()
	lab := testrig.NewLab(t)
	return lab, testrig.NewUser(t, lab.Env()...)
}

// mostAtOnce replays SLURM's own log, so that no moment between two looks is missed.
func mostAtOnce(lab *testrig.Lab) (most int) {
	held := 0
	for _, word := range lab.Run("grep", "-oE", `_slurm_rpc_submit_batch_job: JobId|_job_complete: JobId=[0-9]+ done`, lab.ControllerLog()) {
		switch word {
		case "_slurm_rpc_submit_batch_job:":
			held++
		case "done":
			held--
		}
		most = max(most, held)
	}
	return most
}

func TestSlurmTwoBurstsGrowAndShrinkToZero(t *testing.T) {
	lab, u := onLab(t)
	u.Start("up", "--max-nodes=3", "--idle-timeout=1s").Expect(0, "slurm partition small, up to 3 nodes", "24 cores, 1h")
	for _, burst := range []string{"first", "second"} {
		if jobs := lab.Jobs(); len(jobs) != 0 {
			t.Fatalf("with no work there are jobs %v", jobs)
		}
		u.OK("submit", "--name", burst, array(20), "--cpus=12", "--shell", "until [ -e "+burst+" ]; do sleep 0.1; done")
		if u.AwaitRunning(6); len(lab.Jobs()) != 3 {
			t.Fatalf("the jobs are %v", lab.Jobs())
		}
		u.Write(burst, "")
		u.Start("wait", burst).Expect(0, "20 done")
		u.Await(func(s testrig.Status) bool { return len(s.Pilots) == 0 })
	}
	if most := mostAtOnce(lab); most != 3 || len(lab.Jobs()) != 0 {
		t.Errorf("there were %d jobs at once, and %v are left", most, lab.Jobs())
	}
}

func TestSlurmAKilledNodeLosesNoTask(t *testing.T) {
	lab, u := onLab(t)
	u.OK("up", "--max-nodes=2", "--ack-deadline=5s")
	u.OK("submit", array(8), "--cpus=12", "--shell", gated)
	u.AwaitLines("started", 4)
	victim := u.Status().Pilots[0].Node
	lab.Do("kill-node", victim)
	u.Write("go", "")
	u.Start("wait", "1").Expect(0, "8 done")
	expectEachOnce(u, "ended", 8)
	tasks := u.Tasks("1")
	reran := slices.DeleteFunc(slices.Clone(tasks), func(task testrig.Task) bool { return task.Attempts == 1 })
	if len(reran) != 2 || slices.ContainsFunc(tasks, func(task testrig.Task) bool { return task.Node == victim }) {
		t.Errorf("after %s died the tasks are %+v", victim, tasks)
	}
	lab.Do("revive-node", victim)
}

func TestSlurmDownLeavesNoJobOfOurs(t *testing.T) {
	lab, u := onLab(t)
	other := lab.Run("sbatch", "--parsable", "--exclusive", "--output=/dev/null", "--wrap=sleep 600")
	u.OK("up", "--max-nodes=8")
	u.OK("submit", array(8), "--cpus=24", "--shell", gated)
	u.Await(func(s testrig.Status) bool {
		return s.Tasks.Running == 3 && strings.Contains(s.Pools[0].Reason, "pending (") && len(lab.Jobs()) == 9
	})
	u.OK("down")
	if jobs, status := lab.Jobs(), u.Status(); !slices.Equal(jobs, other) || status.Tasks.Queued != 8 {
		t.Fatalf("jobs %v are left, and the status is %+v", jobs, status)
	}
	u.Write("go", "")
	u.OK("up")
	u.Start("wait", "1").Expect(0, "8 done")
	expectEachOnce(u, "ended", 8)
}

func TestSlurmACancelledJobCostsNoRetry(t *testing.T) {
	lab, u := onLab(t)
	run := u.Start("run", "--reruns=1", "--max-nodes=1", array(2), "--shell", gated)
	for round := 1; round <= 3; round++ {
		u.AwaitLines("started", 2*round)
		if round < 3 {
			pilots := u.Status().Pilots
			lab.Run("scancel", pilots[len(pilots)-1].JobID)
		}
	}
	u.Write("go", "")
	run.Expect(0, "2 done")
}

func TestSlurmRejectionIsShownInItsOwnWords(t *testing.T) {
	_, u := onLab(t)
	u.Start("run", "--node-mem=100G", "true").Expect(2, "Memory specification can not be satisfied", "scaler pool resume small")
	u.Start("up", "--reconfigure", "--walltime=2h").Expect(2, "partition small allows 1h")
}

func TestSlurmAMixedBagGrowsOnlyItsPoolsAndNeverOverbooks(t *testing.T) {
	lab, u := onLab(t)
	u.Start("init", "--max-nodes=7").Expect(0, "3 pools")
	u.OK("up")
	u.Write("bag.csv", "cpus,mem\n"+strings.Repeat("2,10G\n", 4)+strings.Repeat("16,60G\n", 2))
	u.OK("submit", "--csv=bag.csv", "--cpus={cpus}", "--mem={mem}", "--shell", gated)
	for _, pilot := range u.AwaitRunning(6).Pilots {
		if pilot.Pool == "gpu" || pilot.Booked.Mem > pilot.Mem || pilot.Booked.CPUs > pilot.CPUs {
			t.Errorf("got %+v", pilot)
		}
	}
	if partitions := lab.Run("squeue", "--noheader", "--sort=P", "--format=%P"); !slices.Equal(slices.Compact(partitions), []string{"big", "small"}) {
		t.Errorf("the jobs are in %v", partitions)
	}
	u.Write("go", "")
	u.Start("wait", "1").Expect(0)
}

func TestSlurmTasksSeeOnlyTheGrantedGPU(t *testing.T) {
	lab, u := onLab(t)
	lab.Run("sbatch", "--partition=gpu", "--gres=gpu:1", "--output=/dev/null", "--wrap=sleep 600")
	testrig.Eventually(t, func() error {
		return testrig.Unless(lab.Run("squeue", "--noheader", "--format=%T")[0] == "RUNNING", "it is pending")
	})
	example, err := filepath.Abs("../../configs/example.hcl")
	testrig.Must(t, err)
	if seen := u.OK("run", "--config="+example, "--gpus=1", "sh", "-c", "echo $CUDA_VISIBLE_DEVICES $SCALER_NODE"); seen != "1 gpu1\n" {
		t.Errorf("it saw %q", seen)
	}
}

func TestSlurmALargeTaskAmongEndlessSmallOnes(t *testing.T) {
	_, u := onLab(t)
	u.OK("up", "--max-nodes=2", "--node-cpus=4")
	u.OK("submit", array(1_000_000), "sleep", "0.2")
	u.AwaitRunning(8)
	u.OK("submit", "--cpus=4", "--shell", gated)
	u.AwaitLines("started", 1)
	before := u.AwaitRunning(5).Tasks.Done
	u.Await(func(s testrig.Status) bool { return s.Tasks.Done > before+10 })
	u.Write("go", "")
	u.Start("wait", "2").Expect(0)
}

func TestSlurmNewJobsStayOffBadAndUnfitNodes(t *testing.T) {
	lab, u := onLab(t)
	u.OK("up", "--max-nodes=3", "--idle-timeout=5s")
	u.Start("run", array(60), "--cpus=12", "--shell", `[ $SCALER_NODE != small1 ] && sleep 0.3`).Expect(0, "60 done")
	if bad := u.Await(func(s testrig.Status) bool { return len(s.Pilots) == 0 }).BadNodes; len(bad) != 1 || bad[0].Node != "small1" {
		t.Fatalf("set aside: %+v", bad)
	}
	u.OK("up", "--max-nodes=1")
	if node := u.OK("run", `--require=[ $SCALER_NODE = small4 ]`, "hostname"); node != "small4\n" {
		t.Errorf("it ran on %q", node)
	}
	if nodes := lab.Run("squeue", "--noheader", "--states=all", "--name="+jobNames(lab), "--nodelist=small1", "--format=%N"); len(nodes) != 1 {
		t.Errorf("%d jobs ran on the bad node", len(nodes))
	}
}

func jobNames(lab *testrig.Lab) string {
	names := lab.Run("squeue", "--noheader", "--states=all", "--format=%j")
	return strings.Join(slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, "scaler-") }), ",")
}
