package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"scaler/internal/testrig"
	"scaler/internal/testrig/fake"
	"scaler/queue/wire"
)

func TestEveryDialectIsFoundGrowsRecoversAndShrinks(t *testing.T) {
	t.Parallel()
	for dialect, found := range map[string]string{"openpbs": "pbs partition workq", "torque": "pbs partition workq", "lsf": "lsf partition normal"} {
		t.Run(dialect, func(t *testing.T) {
			t.Parallel()
			cluster := fake.New(t, dialect)
			u := testrig.NewUser(t, cluster.Env()...)
			u.Start("up", "--max-nodes=3", "--idle-timeout=1s").Expect(0, found, "of 8 cores")
			cluster.SetNodes(2)
			u.OK("submit", array(8), "--cpus=4", "--shell", gated)
			u.Await(func(s testrig.Status) bool {
				return s.Tasks.Running == 4 && strings.Contains(s.Pools[0].Reason, "1 pending (")
			})
			cluster.Edit(func(s *fake.State) { s.Live()[0].End(fake.Cancelled) })
			u.AwaitLines("started", 5, 6)
			u.Write("go", "")
			u.Start("wait", "1").Expect(0, "8 done")
			expectEachOnce(u, "ended", 8)
			u.Await(func(s testrig.Status) bool { return len(s.Pilots) == 0 && len(cluster.State().Live()) == 0 })
			if peak := cluster.State().Peak; peak != 3 {
				t.Errorf("there were %d jobs at once", peak)
			}
		})
	}
}

func TestAtTheSitesLimitThePoolHoldsAndLaterGrows(t *testing.T) {
	cluster, u := onFake(t)
	full := testrig.Recorded(t, "slurm/limits", "Resource temporarily unavailable")
	cluster.Edit(func(s *fake.State) { s.MaxJobs, s.Refusal = 2, full })
	u.OK("up", "--max-nodes=5")
	u.OK("submit", array(5), "--shell", gated)
	if pool := u.Await(func(s testrig.Status) bool {
		return s.Tasks.Running == 2 && strings.Contains(s.Pools[0].Trouble, "no more jobs")
	}).Pools[0]; pool.Paused {
		t.Fatalf("got %+v", pool)
	}
	cluster.Edit(func(s *fake.State) { s.MaxJobs = 0 })
	u.AwaitRunning(5)
	if calls := cluster.State().Calls["sbatch"]; calls > 7 {
		t.Errorf("sbatch was called %d times", calls)
	}
}

func TestAJobThatCanNeverStartIsReportedAndWithdrawn(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ dialect, reason, flag, want string }{
		"by its reason": {"slurm", "PartitionTimeLimit", "--node-cpus=1", "can never start, and was withdrawn: PartitionTimeLimit"},
		"by its size":   {"lsf", "", "--node-cpus=9", "no node of partition normal has 9 cores"},
		"by the clock":  {"openpbs", "Not Running: Queue not started.", "--pending-timeout=1s", "(pending_timeout): Queue not started."},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := fake.New(t, c.dialect)
			cluster.Edit(func(s *fake.State) { s.Nodes, s.Reason = 0, c.reason })
			testrig.NewUser(t, cluster.Env()...).Start("run", c.flag, "true").Expect(2, c.want)
			awaitJobs(t, cluster, 0)
		})
	}
}

func TestAPilotThatTheSchedulerForgotAtOnceIsReplaced(t *testing.T) {
	cluster, u := onFake(t)
	cluster.SetNodes(0)
	run := u.Start("run", "true")
	awaitJobs(t, cluster, 1)
	cluster.Edit(func(s *fake.State) {
		s.Jobs[0].Script, s.Jobs[0].Forgotten, s.Nodes = "echo bad node >&2; exit 1", true, 1
	})
	run.Expect(0, "no longer listed", "bad node", "1 done")
}

func TestManyPilotsInSeveralPoolsCostOnePollAndNoneAtRest(t *testing.T) {
	cluster, u := onFake(t)
	u.Write("scaler.yaml", "max_nodes: 30\nidle_timeout: 1s\npools:\n  a: {partition: small, max_nodes: 15}\n  b: {partition: big}")
	u.OK("up")
	u.OK("submit", array(30), "sleep", "600")
	u.AwaitRunning(30)
	callsDuring := func(d time.Duration) int {
		before := cluster.State().Calls["squeue"]
		for began := time.Now(); time.Since(began) < d; time.Sleep(time.Second) {
			u.Status()
		}
		return cluster.State().Calls["squeue"] - before
	}
	if calls := callsDuring(20 * time.Second); calls > 2 { // one may have been hurried by the last submission
		t.Errorf("squeue was called %d times", calls)
	}
	u.OK("cancel", "1")
	u.Await(func(s testrig.Status) bool { return len(s.Pilots) == 0 })
	if calls := callsDuring(3 * time.Second); calls > 0 {
		t.Errorf("with no job, squeue was called %d times", calls)
	}
}

func TestAPilotStartedByHandFindsTheAddressThatWorks(t *testing.T) {
	u := local(t)
	u.Start("up", "--max-nodes=0").Expect(0, "only pilots that you start")
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	testrig.Must(t, err)
	defer func() { testrig.Must(t, silent.Close()) }()
	var access wire.Access
	text, err := os.ReadFile(u.StateDir() + "/access.json")
	testrig.Must(t, cmp.Or(err, json.Unmarshal(text, &access)))
	writeAccess := func(name string, addresses ...string) {
		changed := access
		changed.Addresses = addresses
		text, err := json.Marshal(changed)
		testrig.Must(t, err)
		u.Write(name, string(text))
	}
	writeAccess("useless.json", "127.0.0.1:1", silent.Addr().String())
	writeAccess("copy.json", "127.0.0.1:1", silent.Addr().String(), access.Addresses[0])
	lost := u.Start("pilot", "--dir=nowhere", "--access=useless.json")
	pilot := u.Start("pilot", "--dir=nowhere", "--access=copy.json", "--cpus=6")
	u.Await(func(s testrig.Status) bool { return len(s.Pilots) == 1 })
	u.OK("run", "--cpus=6", "true")
	u.OK("down")
	pilot.Expect(0)
	lost.Expect(2, "127.0.0.1:1: connection refused", silent.Addr().String())
}

func TestDoctor(t *testing.T) {
	cluster, u := onFake(t)
	if report := u.OK("doctor", "--account=007"); !strings.Contains(report, "$ sbatch --partition=small --account=007") || !strings.Contains(report, "#!/bin/sh") {
		t.Errorf("it printed\n%s", report)
	}
	if report := u.OK("doctor", "--submit"); !strings.Contains(report, "ok   Pilot: it started on") || len(cluster.State().Jobs) != 1 {
		t.Errorf("it printed\n%s", report)
	}
	u.Write("scaler.yaml", "pools: {a: {setup: [false]}}")
	if report := u.Start("doctor", "--submit").Expect(2, "1 problem").Stdout; !strings.Contains(report, "Correct that line of the pool's setup") {
		t.Errorf("it printed\n%s", report)
	}
	if report := u.Start("doctor", "--partition=smal").Expect(2).Stdout; !strings.Contains(report, "did you mean small?") || len(cluster.State().Live()) > 0 {
		t.Errorf("it printed\n%s", report)
	}
}

func TestSlurmInsideAJobAllItsNodesAreUsedAndNothingIsSubmitted(t *testing.T) {
	lab, u := onLab(t)
	u.Write("job.sh", `#!/bin/sh
scaler run --array 1-12 --cpus 2 sh -c 'sleep 2; echo $SCALER_NODE $SLURM_JOB_ID' && scaler tasks 1 >&2 &&
	scaler submit --name later --paused true >&2`)
	u.Spawn("sbatch", "--wait", "--nodes=3", "--ntasks-per-node=4", "--output=out", "--error=err", "job.sh").Wait()
	messages := strings.Join(u.Lines("err"), "\n")
	if places := slices.Compact(u.Lines("out")); len(places) != 3 || !strings.Contains(messages, "3 nodes and 12 cores of this job") || strings.Count(messages, " done ") != 13 {
		t.Errorf("they ran on %q:\n%s", places, messages)
	}
	if jobs := lab.Run("squeue", "--noheader", "--states=all", "--format=%j"); slices.ContainsFunc(jobs, func(name string) bool { return strings.HasPrefix(name, "scaler-") }) {
		t.Errorf("there were jobs %v", jobs)
	}
	u.Start("up").Expect(0, "slurm partition small", "1 unfinished task") // a named sweep outlives the job
	u.OK("resume", "later")
	u.Start("wait", "later").Expect(0)
}

func TestSlurmJobsOfSeveralNodes(t *testing.T) {
	lab, u := onLab(t)
	u.OK("up", "--max-nodes=5", "--nodes-per-job=2", "--idle-timeout=1s")
	u.OK("submit", array(6), "--cpus=24", "--shell", gated)
	var nodes []string
	for _, pilot := range u.AwaitRunning(4).Pilots {
		nodes = append(nodes, pilot.Node)
	}
	if slices.Sort(nodes); len(lab.Jobs()) != 2 || fmt.Sprint(nodes) != "[small1 small2 small3 small4]" {
		t.Fatalf("jobs %v have pilots on %v", lab.Jobs(), nodes)
	}
	lab.Run("scancel", lab.Jobs()[0])
	u.AwaitLines("started", 5, 6)
	u.Write("go", "")
	u.Start("wait", "1").Expect(0, "6 done")
	u.Await(func(s testrig.Status) bool { return len(s.Pilots) == 0 && len(lab.Jobs()) == 0 })
}
