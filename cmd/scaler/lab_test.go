package main

import (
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
	run := u.Start("run", "--reruns=1", array(2), "--shell", gated)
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
