package faults

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"scaler/internal/testrig"
	"scaler/internal/testrig/fake"
)

var (
	faultCount = flag.Int("faults", 12, "how many faults the storm has")
	taskCount  = flag.Int("tasks", 4000, "how many tasks its sweep has")
	seed       = flag.Uint64("seed", 1, "what the faults, their victims and their lengths follow from")
	frozenFor  = flag.Duration("frozen", 3*ackDeadline, "how long the server is frozen for, in the test of that")
)

type storm struct {
	*site
	random *rand.Rand
	// lost are the pilots that a fault has taken, or may have.
	lost map[string]bool
}

func (s *storm) upTo(d time.Duration) time.Duration { return time.Duration(s.random.Int64N(int64(d))) }

// victim returns a job whose pilot is at work.
func (s *storm) victim() *fake.Job {
	var working []*fake.Job
	testrig.Eventually(s.T, func() error {
		pilots := s.Status().Pilots
		working = slices.DeleteFunc(s.cluster.State().Live(), func(job *fake.Job) bool {
			return !slices.ContainsFunc(pilots, func(p testrig.Pilot) bool { return p.ID == pilotOf(job) && p.State == "running" && p.Booked.CPUs > 0 })
		})
		return testrig.Unless(len(working) > 0, "no pilot is at work: %+v", s.Status())
	})
	return working[s.random.IntN(len(working))]
}

func (s *storm) loser() *fake.Job {
	job := s.victim()
	s.lost[pilotOf(job)] = true
	return job
}

func (s *storm) restart(signal syscall.Signal) {
	pid := s.Status().Server.PID
	testrig.Must(s.T, syscall.Kill(pid, signal))
	testrig.Eventually(s.T, func() error { return testrig.Unless(!fake.Alive(pid), "the server lives") })
	time.Sleep(s.upTo(time.Second))
	s.OK("up", "--ensure")
}

// breakCommand takes a pilot too, so that the command is needed.
func (s *storm) breakCommand(fault fake.Fault) {
	victim := s.loser()
	fault.Times = 1
	s.cluster.Inject(fault)
	_ = syscall.Kill(victim.PID, syscall.SIGKILL) // it may have just ended
}

// brief stays well within the ack deadline, however TCP backs off.
const brief = ackDeadline / 4

var faults = []struct {
	name   string
	strike func(*storm)
}{
	{"kill the server", func(s *storm) { s.restart(syscall.SIGKILL) }},
	{"stop the server", func(s *storm) { s.restart(syscall.SIGTERM) }},
	{"freeze the server", func(s *storm) { freeze(s.Status().Server.PID, s.upTo(3*ackDeadline)) }},
	{"kill a pilot", func(s *storm) { _ = syscall.Kill(s.loser().PID, syscall.SIGKILL) }},
	{"freeze a pilot briefly", func(s *storm) { freeze(s.victim().PID, s.upTo(brief)) }},
	{"freeze a pilot", func(s *storm) { freeze(s.loser().PID, ackDeadline+s.upTo(2*ackDeadline)) }},
	{"cut a pilot off briefly", func(s *storm) { s.cutOff(s.victim(), s.upTo(brief)) }},
	{"cut a pilot off", func(s *storm) { s.cutOff(s.loser(), ackDeadline+s.upTo(2*ackDeadline)) }},
	{"preempt a job", func(s *storm) {
		id := s.loser().ID
		s.cluster.Edit(func(state *fake.State) { state.Jobs[id-1].End(fake.Preempted) })
	}},
	{"have sbatch fail, and submit", func(s *storm) {
		s.breakCommand(fake.Fault{Command: "sbatch", Reply: testrig.Recorded(s.T, "slurm/controller-down", "-J ghost"), Anyway: true})
	}},
	{"have squeue list nothing", func(s *storm) { s.breakCommand(fake.Fault{Command: "squeue"}) }},
	{"have a command fail", func(s *storm) {
		command := []string{"sbatch", "squeue", "scancel"}[s.random.IntN(3)]
		s.breakCommand(fake.Fault{Command: command, Reply: testrig.Recorded(s.T, "slurm/controller-down", "-J ghost")})
	}},
}

// Tasks are slow while the file "slow" exists. The storm uses that to make them last as long as it does.
func TestNothingIsLostInAStorm(t *testing.T) {
	s := &storm{site: newSite(t), random: rand.New(rand.NewPCG(*seed, 0)), lost: map[string]bool{}}
	s.OK("up", fmt.Sprint("--max-nodes=", maxNodes), fmt.Sprint("--ack-deadline=", ackDeadline))
	s.Write("slow", "")
	s.OK("submit", fmt.Sprint("--array=1-", *taskCount), "--reruns=100", "--shell", recording(`[ ! -e slow ] || sleep 0.5`))
	var order []int
	for n := range *faultCount {
		if len(order) == 0 {
			order = s.random.Perm(len(faults))
		}
		fault := faults[order[0]]
		order = order[1:]
		share := *taskCount * n / (*faultCount + 2)
		if s.Status().Tasks.Done < share { // the fault then strikes quick tasks, in stock on the pilots
			testrig.Must(t, os.Remove(s.Home+"/slow"))
			s.Await(func(status testrig.Status) bool { return status.Tasks.Done >= share })
		}
		done := s.Status().Tasks.Done
		t.Logf("%3d: %s, with %d done", n+1, fault.name, done)
		time.AfterFunc(100*time.Millisecond, func() { _ = os.WriteFile(s.Home+"/slow", nil, 0o600) })
		fault.strike(s)
		time.Sleep(150 * time.Millisecond)
	}
	s.cluster.Inject()
	testrig.Must(t, os.Remove(s.Home+"/slow"))
	s.Start("wait", "1").Expect(0)
	reruns := s.verify(*taskCount, s.lost)
	t.Logf("%d tasks, %d faults, %d jobs, %d pilots struck, %d reruns", *taskCount, *faultCount, len(s.cluster.State().Jobs), len(s.lost), reruns)
}

// held starts a task on each of two pilots' cores. They end once the file "go" exists.
func held(t *testing.T, flags ...string) *site {
	s := newSite(t)
	s.OK(append([]string{"up", "--max-nodes=2", fmt.Sprint("--ack-deadline=", ackDeadline)}, flags...)...)
	s.OK("submit", "--array=1-8", "--shell", recording(`until [ -e go ]; do sleep 0.2; done`))
	s.AwaitLines("runs", 8)
	return s
}

func (s *site) finishWithNoRerun() {
	s.Start("wait", "1").Expect(0, "8 done")
	s.verify(8, nil)
}

func TestAPilotThatReturnsWithinTheDeadlineLosesNothing(t *testing.T) {
	s := held(t, "--ack-deadline=8s")
	time.AfterFunc(time.Second, func() { s.Write("go", "") })
	s.cutOff(s.cluster.State().Jobs[0], 7*time.Second)
	s.finishWithNoRerun()
}

func TestAFrozenServerLosesNoPilot(t *testing.T) {
	s := held(t)
	freeze(s.Status().Server.PID, *frozenFor)
	time.Sleep(3 * ackDeadline) // for it to give them up, if it would
	s.Write("go", "")
	s.finishWithNoRerun()
}

func TestResultsOutlastTheWalltimeOfAPilotWithNoServer(t *testing.T) {
	s := held(t, "--walltime=8s")
	testrig.Must(t, syscall.Kill(s.Status().Server.PID, syscall.SIGKILL))
	s.Write("go", "")
	testrig.Eventually(t, func() error { return testrig.Unless(len(s.cluster.State().Live()) == 0, "the pilots are still there") })
	s.finishWithNoRerun()
}

func TestATaskThatKillsItsPilotsIsStoppedAlone(t *testing.T) {
	s := newSite(t)
	s.Start("run", "--max-nodes=1", "--array=1-4", "--reruns=3", "--shell", `sleep 0.3; [ {i} != 2 ] || kill -9 $PPID; sleep 0.7`).Expect(1, "3 done, 1 failed", "Task 2 failed")
	for _, task := range s.Tasks("1") {
		if task.Index != 2 && task.Attempts > 3 {
			t.Errorf("it has used up its reruns: %+v", task)
		}
	}
}
