// Package fake is a batch scheduler for injecting faults. Its commands are the test binary under
// other names, and its jobs are real processes. Tests make it hang, lie, or give recorded replies.
package fake

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"
)

const clusterVariable = "FAKE_CLUSTER"

// Phase is where a job stands.
type Phase int

// The phases.
const (
	Pending Phase = iota
	Running
	Completed
	Cancelled
	Preempted
)

// Job is a submitted job.
type Job struct {
	ID        int
	Name, Log string
	Script    string
	// Args and Inherited are those of the command that submitted it; Granted is what the scheduler adds.
	Args, Inherited, Granted []string
	Phase                    Phase
	// Ending is the phase that it gets when its process ends.
	Ending Phase
	PID    int
	// Node is its place among the Entrances.
	Node int
	// Forgotten jobs are not listed.
	Forgotten bool
}

// Reply is what a command prints, and its exit status.
type Reply struct {
	Stdout, Stderr string
	Exit           int
}

// Fault replaces a command's replies.
type Fault struct {
	Command string
	Reply   Reply
	Times   int  // zero: for ever
	Hang    bool // never reply
	Anyway  bool // do what was asked all the same
}

// State is all that the scheduler knows.
type State struct {
	Dialect string
	Jobs    []*Job
	// Calls counts the calls of each command.
	Calls  map[string]int
	Faults []Fault
	// Nodes is how many jobs may run at once.
	Nodes int
	// Reason replaces the usual one for pending. With MaxJobs live, unless that is zero, sbatch gives the Refusal.
	Reason  string
	MaxJobs int
	Refusal Reply
	// Preamble is shell that every job runs first.
	Preamble string
	// Entrances, unless nil, are the nodes, each as the words that run a command there.
	Entrances [][]string
	// Peak is the most jobs that have been pending or running at once.
	Peak int
}

// Live returns the jobs that are pending or running.
func (s *State) Live() []*Job {
	return slices.DeleteFunc(slices.Clone(s.Jobs), func(job *Job) bool { return job.Phase > Running })
}

func (s *State) add(job *Job) *Job {
	job.ID, job.Ending, job.Inherited = len(s.Jobs)+1, Completed, os.Environ()
	s.Jobs = append(s.Jobs, job)
	return job
}

func (s *State) job(id string) *Job {
	if n, err := strconv.Atoi(id); err == nil && n >= 1 && n <= len(s.Jobs) {
		return s.Jobs[n-1]
	}
	return nil
}

// End ends a job as a scheduler does, with a signal that it may catch.
func (j *Job) End(ending Phase) {
	switch j.Ending = ending; j.Phase {
	case Pending:
		j.Phase = ending
	case Running:
		_ = syscall.Kill(j.PID, syscall.SIGCONT) // it may have just ended
		_ = syscall.Kill(j.PID, syscall.SIGTERM)
	default:
	}
}

func (s *State) schedule() error {
	free := s.Nodes
	for _, job := range s.Live() {
		if job.Phase == Running && !Alive(job.PID) {
			job.Phase = job.Ending
		} else if job.Phase == Running {
			free--
		}
	}
	s.Peak = max(s.Peak, len(s.Live()))
	for _, job := range s.Live() {
		if job.Phase == Pending && free > 0 {
			free--
			if err := s.start(job); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *State) start(j *Job) error {
	log, err := os.OpenFile(j.Log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	argv := []string{"/bin/sh", "-c", s.Preamble + "\n" + j.Script}
	if s.Entrances != nil {
		j.Node = s.vacantNode(j.ID)
		argv = append(slices.Clip(s.Entrances[j.Node]), argv...)
	}
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = slices.Concat(j.Inherited, j.Granted), log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() { _ = cmd.Wait() }() // only to reap it
	j.Phase, j.PID = Running, cmd.Process.Pid
	return nil
}

// vacantNode prefers one that the latest jobs have not had.
func (s *State) vacantNode(id int) int {
	for offset := range s.Entrances {
		node := (id + offset) % len(s.Entrances)
		if !slices.ContainsFunc(s.Jobs, func(job *Job) bool { return job.Phase == Running && job.Node == node }) {
			return node
		}
	}
	return 0
}

// Alive reports whether a process runs.
func Alive(pid int) bool {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return false
	}
	stat, err := proc.Stat()
	return err == nil && stat.State != "Z"
}

// edit changes the state of the cluster in dir, under a lock.
func edit(dir string, change func(*State)) error {
	file, err := os.OpenFile(filepath.Join(dir, "state"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX); err != nil {
		return err
	}
	state := State{Calls: map[string]int{}}
	if err := json.NewDecoder(file).Decode(&state); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	before := state.schedule()
	change(&state)
	after := state.schedule()
	text, err := json.Marshal(state)
	if err == nil { // in one write, as a command may be killed at any time; the decoder ignores a tail
		_, err = file.WriteAt(text, 0)
	}
	return errors.Join(before, after, err)
}

// command is one of a scheduler's commands.
type command func(s *State, args []string) Reply

var dialects = map[string]map[string]command{"slurm": slurm, "openpbs": pbs, "torque": pbs, "lsf": lsf}

// RunIfCalled acts as a scheduler's command and exits, if this process was started as one.
func RunIfCalled() {
	name, dir := filepath.Base(os.Args[0]), os.Getenv(clusterVariable)
	if _, err := os.Lstat(filepath.Join(dir, "bin", name)); dir == "" || err != nil {
		return
	}
	var fault Fault
	err := edit(dir, func(s *State) {
		s.Calls[name]++
		i := slices.IndexFunc(s.Faults, func(f Fault) bool { return f.Command == name })
		if i < 0 {
			fault.Reply = dialects[s.Dialect][name](s, os.Args[1:])
			return
		}
		if fault = s.Faults[i]; fault.Anyway {
			dialects[s.Dialect][name](s, os.Args[1:])
		}
		if s.Faults[i].Times--; fault.Times == 1 {
			s.Faults = slices.Delete(s.Faults, i, i+1)
		}
	})
	if err != nil {
		fault.Reply = Reply{Stderr: "fake scheduler: " + err.Error(), Exit: 99}
	}
	if fault.Hang {
		time.Sleep(10 * time.Minute)
	}
	fmt.Print(fault.Reply.Stdout)
	fmt.Fprint(os.Stderr, fault.Reply.Stderr)
	os.Exit(fault.Reply.Exit)
}

// Cluster is a test's hold on a fake scheduler.
type Cluster struct {
	t   testing.TB
	dir string
}

// New installs a scheduler that starts every job at once. Its jobs end with the test.
func New(t testing.TB, dialect string) *Cluster {
	t.Helper()
	c := &Cluster{t, t.TempDir()}
	self, err := os.Executable()
	err = errors.Join(err, os.Mkdir(filepath.Join(c.dir, "bin"), 0o700))
	for name := range dialects[dialect] {
		err = errors.Join(err, os.Symlink(self, filepath.Join(c.dir, "bin", name)))
	}
	if err != nil {
		t.Fatal(err)
	}
	c.Edit(func(s *State) { s.Dialect, s.Nodes = dialect, 1000 })
	t.Cleanup(func() {
		c.Edit(func(s *State) {
			s.Nodes = 0
			for _, job := range s.Live() {
				if job.Phase == Running {
					_ = syscall.Kill(job.PID, syscall.SIGKILL) // it may have just ended
				}
			}
		})
	})
	return c
}

// Env puts the scheduler on PATH, and keeps a server that uses it to loopback.
func (c *Cluster) Env() []string {
	return []string{"PATH=" + filepath.Join(c.dir, "bin") + ":" + os.Getenv("PATH"), clusterVariable + "=" + c.dir, "SCALER_LISTEN=127.0.0.1"}
}

// Edit changes the scheduler's state.
func (c *Cluster) Edit(change func(*State)) {
	c.t.Helper()
	if err := edit(c.dir, change); err != nil {
		c.t.Fatal(err)
	}
}

// State returns the scheduler's state.
func (c *Cluster) State() (state *State) {
	c.t.Helper()
	c.Edit(func(s *State) { state = s })
	return state
}

// Inject replaces the faults.
func (c *Cluster) Inject(faults ...Fault) {
	c.t.Helper()
	c.Edit(func(s *State) { s.Faults = faults })
}

// SetNodes says how many jobs may run at once.
func (c *Cluster) SetNodes(n int) {
	c.t.Helper()
	c.Edit(func(s *State) { s.Nodes = n })
}
