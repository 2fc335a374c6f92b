// Package local runs jobs as processes on this machine. It keeps no list of them: each carries its
// name in its environment, so a new server finds the jobs of the last one.
package local

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"scaler/adapters"
	"scaler/internal/machine"
)

// marker is inherited by all of a job's processes.
const marker = "SCALER_JOB="

// Adapter is the local adapter. Its zero value is ready for use.
type Adapter struct {
	mu        sync.Mutex
	cancelled map[string]time.Time
}

// killWait is how long a cancelled job has before a second Cancel kills it outright.
const killWait = 12 * time.Second

// PollInterval implements adapters.Adapter.
func (*Adapter) PollInterval() time.Duration { return 500 * time.Millisecond }

// Discover implements adapters.Adapter. It counts what this process may use.
func (*Adapter) Discover(context.Context) ([]adapters.NodeType, error) {
	return []adapters.NodeType{{
		Partition: "local", Default: true, Nodes: 1, CPUs: machine.CPUs(), Memory: machine.Memory(), GPUs: len(machine.FindGPUs().Devices),
	}}, nil
}

// Prepare implements adapters.Adapter.
func (*Adapter) Prepare(_ context.Context, request adapters.Request) (adapters.Call, error) {
	return adapters.Call{Argv: adapters.Command(request)}, nil
}

// Submit implements adapters.Adapter.
func (*Adapter) Submit(_ context.Context, request adapters.Request) (string, error) {
	return Start(request, adapters.Command(request))
}

// Start runs a command as the request's job. It gets a session of its own, to outlive the caller.
func Start(request adapters.Request, argv []string, env ...string) (id string, err error) {
	log, err := os.OpenFile(request.Log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return "", errors.Join(adapters.ErrRejected, err)
	}
	defer log.Close()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = "/", log, log
	cmd.Env = append(append(os.Environ(), env...), marker+request.Name)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return "", errors.Join(adapters.ErrRejected, err)
	}
	go func() { _ = cmd.Wait() }() // only to reap it
	return strconv.Itoa(cmd.Process.Pid), nil
}

// Values returns the values that a variable has in the first processes of the jobs that run.
func Values(variable string) map[string]bool {
	all, _ := machine.PIDs() // without /proc no job is found at all
	values := map[string]bool{}
	for _, pid := range all {
		for _, entry := range leaderEnviron(pid) {
			if value, ok := strings.CutPrefix(entry, variable+"="); ok {
				values[value] = true
			}
		}
	}
	return values
}

// List implements adapters.Adapter. As a scheduler would, it kills what an ended job left behind.
func (a *Adapter) List(_ context.Context, jobs []adapters.Job) (map[string]adapters.Status, error) {
	statuses := map[string]adapters.Status{}
	members := sync.OnceValues(membersByJob)
	for _, job := range jobs {
		if _, alive := leader(job); alive {
			statuses[job.Name] = adapters.Status{ID: job.ID, State: adapters.Running, Detail: "running"}
			continue
		}
		byJob, err := members()
		if err != nil {
			return nil, err
		}
		switch left := byJob[job.Name]; {
		case job.ID == "" && len(left) == 0:
		case job.ID == "":
			statuses[job.Name] = adapters.Status{ID: strconv.Itoa(left[0].PID), State: adapters.Running, Detail: "running"}
		default:
			for _, process := range left {
				_ = syscall.Kill(process.PID, syscall.SIGKILL) // it may have gone by itself
			}
			statuses[job.Name] = adapters.Status{ID: job.ID, State: adapters.Ended, Detail: "exited"}
			a.mu.Lock()
			delete(a.cancelled, job.Name)
			a.mu.Unlock()
		}
	}
	return statuses, nil
}

// Cancel implements adapters.Adapter.
func (a *Adapter) Cancel(_ context.Context, jobs []adapters.Job) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.cancelled == nil {
		a.cancelled = map[string]time.Time{}
	}
	for _, job := range jobs {
		pid, alive := leader(job)
		switch since, again := a.cancelled[job.Name]; { // a signal fails only if the process has just gone
		case alive && !again:
			a.cancelled[job.Name] = time.Now()
			_ = syscall.Kill(pid, syscall.SIGTERM)
			_ = syscall.Kill(pid, syscall.SIGCONT)
		case alive && time.Since(since) > killWait:
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	}
	return nil
}

// leader returns the job's first process, and whether that still runs under its id.
func leader(job adapters.Job) (pid int, alive bool) {
	pid, _ = strconv.Atoi(job.ID) // no process has the id 0
	return pid, slices.Contains(leaderEnviron(pid), marker+job.Name)
}

// leaderEnviron returns the environment of a live process that leads a session.
func leaderEnviron(pid int) []string {
	for range 10 {
		if found, err := machine.Find(pid); err != nil || found.Exited || !found.Leads {
			break
		}
		if environ, err := machine.Environ(pid); err != nil || len(environ) > 0 {
			return environ
		}
		time.Sleep(5 * time.Millisecond) // the environment reads as empty during an exec or an exit
	}
	return nil
}

// membersByJob returns the processes of each job, oldest first.
func membersByJob() (map[string][]machine.Process, error) {
	all, err := machine.PIDs()
	members := map[string][]machine.Process{}
	for _, pid := range all {
		environ, _ := machine.Environ(pid) // other users' cannot be read
		for _, entry := range environ {
			if name, ok := strings.CutPrefix(entry, marker); ok {
				if found, err := machine.Find(pid); err == nil {
					members[name] = append(members[name], found)
				}
			}
		}
	}
	for _, list := range members {
		slices.SortStableFunc(list, func(a, b machine.Process) int { return cmp.Compare(a.Started, b.Started) })
	}
	return members, err
}
