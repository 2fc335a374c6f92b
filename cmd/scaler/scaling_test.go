package main

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"scaler/internal/testrig"
)

func TestSlurmPilotsAreSizedToTheWorkUnlessNodesAreWhole(t *testing.T) {
	lab, u := onLab(t)
	u.OK("up", "--max-nodes=2")
	u.OK("submit", array(4), "--time=2m", "--shell", gated)
	u.AwaitRunning(4)
	if got := lab.Run("squeue", "--noheader", "--format=%C/%m/%l"); !slices.Equal(got, []string{"2/2G/30:00", "2/2G/30:00"}) {
		t.Errorf("the jobs have %q", got)
	}
	u.Write("go", "")
	u.Start("wait", "1").Expect(0)
	u.Await(func(s testrig.Status) bool { return len(s.Pilots) == 0 })

	lab.Run("scontrol", "update", "PartitionName=small", "OverSubscribe=EXCLUSIVE")
	u.OK("run", "true")
	u.OK("down")
	u.OK("up", "--max-nodes=2")
	if why := u.OK("why"); !strings.Contains(why, "hands out whole nodes") || !strings.Contains(why, "usually come in") {
		t.Errorf("after a restart: %s", why)
	}
}

func TestSlurmGetsWholeJobsOnceItHasRefusedAPart(t *testing.T) {
	lab, u := onLab(t)
	sbatch, err := exec.LookPath("sbatch")
	testrig.Must(t, err)
	u.Write("sbatch", `#!/bin/sh
case "$*" in *--mem=0*) exec `+sbatch+` "$@";; esac
echo "sbatch: error: Batch job submission failed: Requested node configuration is not available" >&2; exit 1`)
	u.Spawn("chmod", "+x", "sbatch").Expect(0)
	u.Env = append(u.Env, "PATH="+u.Home+":"+os.Getenv("PATH"))
	u.OK("submit", "--shell", gated)
	if u.AwaitRunning(1); lab.Run("squeue", "--noheader", "--format=%C")[0] != "24" {
		t.Errorf("got %+v", u.Status().Pilots)
	}
}

func TestABudgetHoldsThroughAKilledServerUntilItIsRaised(t *testing.T) {
	u := local(t)
	u.OK("up", "--max-core-hours=0.003") // 5 s of two cores
	u.OK("submit", array(60), "--shell", "sleep 0.5; echo {i} >> ended")
	signal(t, u.AwaitRunning(2).Server.PID, syscall.SIGKILL)
	u.Start("wait", "1").Expect(2, "of 0.003 core-hours are spent", "--max-core-hours")
	if ended := len(u.Lines("ended")); ended > 21 {
		t.Errorf("%d tasks ran", ended)
	}
	u.OK("up")
	u.Start("run", "--max-core-hours=0.001", "true").Expect(2, "higher --max-core-hours")
	u.OK("up", "--max-core-hours=none")
	u.Start("wait", "1").Expect(0, "60 done")
}
