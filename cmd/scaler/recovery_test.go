package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"scaler/internal/statedir"
	"scaler/internal/testrig"
	"scaler/internal/testrig/fake"
	"scaler/queue/ledger"
)

func signal(t *testing.T, pid int, signal syscall.Signal) {
	t.Helper()
	if name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid)); string(name) != "scaler\n" { // the lab's nodes number theirs apart
		t.Fatalf("%d is no process of ours", pid)
	}
	testrig.Must(t, syscall.Kill(pid, signal))
	if signal == syscall.SIGKILL {
		awaitExit(t, pid)
	}
}

func awaitExit(t *testing.T, pid int) {
	t.Helper()
	testrig.Eventually(t, func() error { return testrig.Unless(!fake.Alive(pid), "process %d lives", pid) })
}

func TestAKilledServerRerunsNothingAndKeepsItsPilots(t *testing.T) {
	u := local(t)
	u.OK("up", "--max-nodes=2")
	u.OK("submit", array(3000), "--shell", `echo {i} >> ended; [ {i} -lt 1500 ] || until [ -e go ]; do sleep 0.1; done; echo result {i}`)
	before := u.Await(func(s testrig.Status) bool { return s.Tasks.Done > 0 && s.Pools[0].Running == 2 })
	for range 3 {
		signal(t, u.Status().Server.PID, syscall.SIGKILL)
		u.OK("up")
	}
	u.Await(func(s testrig.Status) bool { return s.Tasks.Done >= 1400 })
	signal(t, u.Status().Server.PID, syscall.SIGKILL)
	u.Write("go", "")
	u.OK("up")
	u.Start("wait", "1").Expect(0, "3000 done")

	expectEachOnce(u, "ended", 3000)
	if after := u.Status(); !slices.EqualFunc(before.Pilots, after.Pilots, func(a, b testrig.Pilot) bool { return a.PID == b.PID }) {
		t.Errorf("the pilots were %+v, and are %+v", before.Pilots, after.Pilots)
	}
	if n := strings.Count(u.OK("logs", "1"), "result"); n != 3000 {
		t.Errorf("the output of %d tasks was kept", n)
	}
}

func TestRunOutlivesItsServer(t *testing.T) {
	u := local(t)
	run := u.Start("run", array(2), "--keep-order", "--shell", gated)
	u.AwaitLines("started", 2)
	signal(t, u.Status().Server.PID, syscall.SIGKILL)
	u.Write("go", "")
	if output := run.Expect(0, "2 done").Stdout; output != "result 1\nresult 2\n" {
		t.Errorf("it printed %q", output)
	}
	expectEachOnce(u, "started", 2)
}

func TestResultsOfAPilotThatLeftMeanwhileReachTheNextServer(t *testing.T) {
	u := local(t)
	u.OK("up")
	u.OK("submit", array(2), "--shell", gated)
	u.AwaitLines("started", 2)
	status := u.Status()
	signal(t, status.Server.PID, syscall.SIGKILL)
	u.Write("go", "")
	testrig.Eventually(t, func() error {
		spools, _ := filepath.Glob(u.StateDir() + "/pilots/*.spool")
		return testrig.Unless(len(spools) == 1 && len(u.Processes()) == 1, "these run: %q", u.Processes())
	})
	signal(t, status.Pilots[0].PID, syscall.SIGTERM)
	awaitExit(t, status.Pilots[0].PID)
	u.OK("up")
	u.Start("wait", "1").Expect(0, "2 done")
	expectEachOnce(u, "started", 2)
	if output := u.OK("logs", "1"); output != "result 1\nresult 2\n" {
		t.Errorf("the output is %q", output)
	}
}

func TestAFrozenPilotLosesItsTasksAndStopsThemOnThawing(t *testing.T) {
	u := local(t)
	u.OK("up", "--ack-deadline=3s")
	u.OK("submit", array(2), "--shell", `echo {i} >> started; [ $SCALER_ATTEMPT = 2 ] || sleep 600`)
	u.AwaitLines("started", 2)
	frozen := u.Status().Pilots[0]
	signal(t, frozen.PID, syscall.SIGSTOP)
	u.Start("wait", "1").Expect(0, "2 done")
	awaitExit(t, frozen.PID) // cancelling its job thaws it
	for _, task := range u.Tasks("1") {
		if task.Attempts != 2 || task.Pilot == frozen.ID || task.State != "done" {
			t.Errorf("got %+v", task)
		}
	}
}

func TestALongSilentTaskIsNotRedelivered(t *testing.T) {
	u := local(t)
	u.Start("run", "--ack-deadline=3s", array(1), "--shell", "echo {i} >> started; sleep 10").Expect(0)
	expectEachOnce(u, "started", 1)
}

func TestRerunsAreBounded(t *testing.T) {
	u := local(t)
	const killsPilot = `echo x >> "started$SCALER_SWEEP"; kill -9 $PPID; sleep 600`
	u.Start("run", "--reruns=0", "--shell", killsPilot).Expect(1, "--reruns 0 forbids")
	u.Start("run", "--reruns=2", "--shell", killsPilot).Expect(1, "it has had its 2 reruns")
	if once, thrice := u.Lines("started1"), u.Lines("started2"); len(once) != 1 || len(thrice) != 3 {
		t.Errorf("they ran %d and %d times", len(once), len(thrice))
	}
}

func TestExpiredPilotsAreReplaced(t *testing.T) {
	u := local(t)
	u.Start("run", "--walltime=3s", "--max-nodes=1", "--reruns=1", array(24), "--shell", "sleep 0.8; echo {i} >> ended").Expect(0, "24 done")
	pilots := map[string]bool{}
	for _, task := range u.Tasks("1") {
		pilots[task.Pilot] = true
	}
	if len(pilots) < 4 {
		t.Errorf("they ran on %v", pilots)
	}
	u.Start("run", "--walltime=2s", "sleep", "600").Expect(1, "raise --walltime")
}

func TestCtrlCCancelsAndALostTerminalDoesNot(t *testing.T) {
	u := local(t)
	run := u.Start("run", array(2), "--shell", gated)
	u.AwaitLines("started", 2)
	run.Signal(syscall.SIGINT)
	run.Expect(1, "Cancelled 2 tasks")

	run = u.Start("run", array(2), "--shell", gated)
	u.AwaitLines("started", 4)
	run.Signal(syscall.SIGHUP)
	run.Wait()
	u.Write("go", "")
	u.Start("wait", "2").Expect(0, "2 done")
	expectEachOnce(u, "ended", 2)
	testrig.Eventually(t, func() error { return testrig.Unless(len(u.Processes()) == 0, "these stay: %q", u.Processes()) })
}

func TestManyFirstCommandsShareOneServer(t *testing.T) {
	u := local(t)
	var runs []*testrig.Command
	for range 6 {
		runs = append(runs, u.Start("run", "--shell", "echo $SCALER_SWEEP >> ended"))
	}
	for _, run := range runs {
		run.Expect(0, "1 done")
	}
	expectEachOnce(u, "ended", 6)
}

// A notebook that stays open reconnects at once, and would start reader after reader ahead of `up`.
func TestReadersLetAServerHaveTheDirectoryThatItWasPromised(t *testing.T) {
	u := local(t)
	u.OK("run", "true")
	u.OK("down")
	reader, err := statedir.Dir(u.StateDir()).Claim(statedir.Owner{Reader: true}, func(statedir.Owner) bool { return false })
	testrig.Must(t, err)
	reader.Promised = true
	testrig.Must(t, reader.Release(nil, false))
	status := u.Start("status", "--json")
	time.Sleep(300 * time.Millisecond) // its head start
	u.OK("up")
	if printed := status.Expect(0).Stdout; !regexp.MustCompile(`"up": ?true`).MatchString(printed) {
		t.Errorf("a reader answered: %s", printed)
	}
}

// Each fixture was written by the release of its format, and must never be made again. Their keys guard nothing.
func TestAStateDirectoryOfEachFormatOpensWhole(t *testing.T) {
	for format := 1; format <= ledger.Format; format++ {
		t.Run(strconv.Itoa(format), func(t *testing.T) { openFixture(t, fmt.Sprintf("testdata/format%d.tar.gz", format)) })
	}
}

func openFixture(t *testing.T, path string) {
	u := local(t, "SCALER_NODE_CPUS=4")
	fixture, err := filepath.Abs(path)
	testrig.Must(t, err)
	u.Spawn("tar", "--no-same-owner", "-xzf", fixture).Expect(0)
	if got := u.OK("logs", "table"); got != "a, b 1\nc 2\n" || !strings.Contains(u.OK("tasks", "table", "--csv"), `"a, b"`) {
		t.Errorf("its output is %q", got)
	}
	if task := u.Tasks("failed")[1]; task.State != "failed" || task.Attempts != 2 || u.OK("logs", "failed:2", "--stderr") != "oops\n" {
		t.Errorf("got %+v", task)
	}
	u.OK("up")
	u.OK("resume", "held")
	u.Start("wait", "follower").Expect(0, "3 done")
	if got := u.OK("logs", "held") + u.OK("logs", "follower"); got != "kept 1\nkept 2\nkept 3\n1\n2\n3\n" {
		t.Errorf("its queued tasks printed %q", got)
	}
	if !strings.Contains(path, "format1") { // these ran when their server and pilot were killed
		if u.OK("wait", "running"); u.OK("logs", "running:1", "--attempt=1")+u.OK("logs", "later") != "first\nafter the snapshot\n" {
			t.Error("what came before the snapshot or after it is lost")
		}
	}
	u.OK("run", "--name=churn", array(1500), "true")
	u.OK("rm", "churn") // which compacts the ledger
	u.OK("down")
	if got := u.OK("logs", "table") + u.OK("logs", "failed:2", "--stderr", "--attempt=1"); got != "a, b 1\nc 2\noops\n" {
		t.Errorf("after a snapshot its output is %q", got)
	}
}
