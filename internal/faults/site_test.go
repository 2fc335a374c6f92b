package faults

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"scaler/internal/cli"
	"scaler/internal/testrig"
	"scaler/internal/testrig/fake"
)

func TestMain(m *testing.M) {
	testrig.Main(m, map[string]func(){"scaler": func() { os.Exit(cli.Main(os.Args[1:])) }})
}

const (
	maxNodes = 3
	// nodeCount is more than can be in use, so that a job never starts on a node that is cut off.
	nodeCount   = 2 * maxNodes
	loginNode   = "10.7.0.1"
	ackDeadline = 4 * time.Second
)

// site is a user, and a scheduler whose nodes are network namespaces on a bridge.
type site struct {
	*testrig.User
	cluster *fake.Cluster
}

func newSite(t *testing.T) *site {
	testrig.NeedRoot(t)
	s := &site{cluster: fake.New(t, "slurm")}
	s.User = &testrig.User{T: t}
	s.shell(`ip link add name lan type bridge && ip addr add ` + loginNode + `/24 dev lan && ip link set lan up`)
	t.Cleanup(func() { s.shell(`ip link delete lan`) })
	var nodes [][]string
	for i := range nodeCount {
		holder := exec.Command("sleep", "86400")
		holder.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
		testrig.Must(t, holder.Start())
		t.Cleanup(func() {
			s.shell(fmt.Sprint("ip link delete node", i))
			_ = holder.Process.Kill()
			_ = holder.Wait()
		})
		pid := strconv.Itoa(holder.Process.Pid)
		s.shell(fmt.Sprintf(`ip link add name node%d type veth peer name eth0 netns %s && ip link set node%[1]d master lan up &&
			nsenter -n -t %[2]s sh -c 'ip link set lo up && ip addr add 10.7.0.%d/24 dev eth0 && ip link set eth0 up'`, i, pid, 10+i))
		nodes = append(nodes, []string{"nsenter", "-n", "-t", pid})
	}
	s.cluster.Edit(func(state *fake.State) { state.Entrances = nodes })
	s.User = testrig.NewUser(t, append(s.cluster.Env(), "SCALER_NODE_CPUS=4", "SCALER_LISTEN="+loginNode)...)
	return s
}

func (s *site) shell(script string) { s.Spawn("sh", "-c", script).Expect(0) }

// cutOff drops a job's packets for a while. Its link stays up, so that neither end is told.
func (s *site) cutOff(job *fake.Job, d time.Duration) {
	s.shell(fmt.Sprintf("ip link set node%d nomaster", job.Node))
	time.Sleep(d)
	s.shell(fmt.Sprintf("ip link set node%d master lan", job.Node))
}

func freeze(pid int, d time.Duration) {
	_ = syscall.Kill(pid, syscall.SIGSTOP) // it may have just ended
	time.Sleep(d)
	_ = syscall.Kill(pid, syscall.SIGCONT)
}

func pilotOf(job *fake.Job) string { return job.Name[strings.LastIndex(job.Name, "-")+1:] }

// recording is a task that writes down when it starts and ends, and does that in between.
func recording(work string) string {
	return `me="{i} $SCALER_ATTEMPT $SCALER_PILOT"; echo "start $me" >> runs; ` + work + `; echo "end $me" >> runs; echo "$me"`
}

// run is one execution of a task, by its own account.
type run struct {
	attempt int
	pilot   string
	ended   bool
}

// runs returns each task's executions, by attempt.
func (s *site) runs() map[int][]*run {
	byTask := map[int][]*run{}
	for _, line := range slices.Backward(s.Lines("runs")) { // starts first
		var event string
		var task int
		r := new(run)
		_, err := fmt.Sscan(line, &event, &task, &r.attempt, &r.pilot)
		if testrig.Must(s.T, err); event == "start" {
			byTask[task] = append(byTask[task], r)
			slices.SortFunc(byTask[task], func(a, b *run) int { return a.attempt - b.attempt })
		} else {
			byTask[task][slices.IndexFunc(byTask[task], func(other *run) bool { return *other == *r })].ended = true
		}
	}
	return byTask
}

// verify checks the promises once sweep 1 has ended. Only tasks of the lost pilots may have run again. It returns how often any did.
func (s *site) verify(tasks int, lost map[string]bool) (reruns int) {
	t, runs, listed, output := s.T, s.runs(), s.Tasks("1"), strings.Split(s.OK("logs", "1"), "\n")
	if len(listed) != tasks || len(output) != tasks+1 {
		t.Fatalf("of %d tasks, %d are listed and %d have output", tasks, len(listed), len(output)-1)
	}
	for i, task := range listed {
		mine := runs[task.Index]
		if len(mine) == 0 || task.State != "done" {
			t.Fatalf("%+v ran %d times", task, len(mine))
		}
		if last := *mine[len(mine)-1]; last != (run{task.Attempts, task.Pilot, true}) || output[i] != fmt.Sprint(task.Index, task.Attempts, " "+task.Pilot) {
			t.Fatalf("%+v has the output %q, but its last run was %+v", task, output[i], last)
		}
		for j, earlier := range mine[:len(mine)-1] {
			if reruns++; !lost[earlier.pilot] || earlier.pilot == mine[j+1].pilot {
				t.Fatalf("task %d ran as %+v after %+v, whose pilot was not lost", task.Index, *mine[j+1], *earlier)
			}
		}
	}
	s.OK("down")
	if state := s.cluster.State(); state.Peak > maxNodes || len(state.Live()) > 0 {
		t.Fatalf("there were %d jobs at once, and %d are left", state.Peak, len(state.Live()))
	}
	return reruns
}
