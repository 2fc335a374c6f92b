package main

import (
	"os"
	"syscall"
	"testing"

	"scaler/internal/testrig"
	"scaler/internal/testrig/fake"
)

// These are failures that users of other tools have reported.

func TestAJobThatComesBackUnderItsOldIDIsCountedOnce(t *testing.T) {
	cluster, u := onFake(t)
	u.OK("up", "--max-nodes=4")
	u.OK("submit", array(4), "--shell", gated)
	u.AwaitLines("started", 4)
	cluster.Edit(func(s *fake.State) {
		s.Jobs[0].End(fake.Pending) // the site requeues it, whatever we asked
		s.Jobs[1].End(fake.Preempted)
	})
	u.AwaitLines("started", 6)
	u.Write("go", "")
	u.Start("wait", "1").Expect(0, "4 done")
	expectEachOnce(u, "ended", 4)
	if peak := cluster.State().Peak; peak > 4 || u.Status().Pools[0].Paused {
		t.Errorf("there were %d jobs at once, and the status is %+v", peak, u.Status())
	}
}

func TestNoTaskStartsThatWouldMeetTheWalltime(t *testing.T) {
	for _, c := range []struct {
		flag   string
		cutOff int // until a runtime is known
	}{{"--time=5s", 0}, {"--retries=0", 1}} {
		t.Run(c.flag, func(t *testing.T) {
			u := local(t, "SCALER_NODE_CPUS=1")
			u.Start("run", "--walltime=10s", "--max-nodes=1", c.flag, array(5), "--shell", "echo {i} >> started; sleep 3.5").Expect(0, "5 done")
			if starts := u.Lines("started"); len(starts) > 5+c.cutOff {
				t.Errorf("these started: %q", starts)
			}
		})
	}
}

func TestAPoolThatBreaksAfterWorkingIsPausedToo(t *testing.T) {
	cluster, u := onFake(t)
	u.OK("up", "--idle-timeout=1s")
	u.OK("run", "true")
	awaitJobs(t, cluster, 0)
	cluster.Edit(func(s *fake.State) { s.Preamble = "echo module gcc is gone >&2; exit 1" })
	u.Start("run", "true").Expect(2, "module gcc is gone", "scaler pool resume small")
}

func TestCtrlCOnTheServerCancelsPendingJobsToo(t *testing.T) {
	cluster, u := onFake(t)
	cluster.SetNodes(3)
	server := u.Start("up", "--foreground", "--max-nodes=8")
	testrig.Eventually(t, func() error {
		_, err := os.Stat(u.StateDir() + "/access.json")
		return err
	})
	u.OK("submit", array(8), "--shell", gated)
	awaitJobs(t, cluster, 8)
	u.AwaitRunning(3)
	server.Signal(syscall.SIGINT)
	if server.Expect(0); len(cluster.State().Live()) != 0 {
		t.Errorf("%d jobs are left", len(cluster.State().Live()))
	}
}
