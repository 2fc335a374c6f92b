package process

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"scaler/internal/machine"
)

// macOS cannot pin a process, hand orphans to a pilot, or confine memory. So a task's processes are
// those of its group, and one that leaves the group is neither counted nor stopped.

const maxrssUnit = 1

type cpuSet struct{}

func setOf([]int) cpuSet             { return cpuSet{} }
func ownAffinity() cpuSet            { return cpuSet{} }
func setAffinity(int, *cpuSet) error { return nil }
func adoptOrphans() error            { return nil }
func hasOrphans() bool               { return false }
func ownPeak() int64                 { return 0 }
func expose(int)                     {}
func delegatedCgroup() cgroup        { return "" }

func forkInto(_ *os.File, command *Command, attributes *syscall.ProcAttr) (int, error) {
	return syscall.ForkExec(command.Path, command.Argv, attributes)
}

func openExitSignal(int) (int, error) { return -1, errors.ErrUnsupported }

func (p *Process) exited(wait bool) bool {
	for pause := 50 * time.Microsecond; ; pause = min(2*pause, exitCheck) {
		if found, err := machine.Find(p.pid); err != nil || found.Exited {
			return true
		} else if !wait {
			return false
		}
		time.Sleep(pause)
	}
}

func poll(files []unix.PollFd, timeout time.Duration) {
	_, _ = unix.Poll(files, int((timeout+time.Millisecond-1)/time.Millisecond)) // there is always a timeout here
}

// Census follows the memory of process groups.
type Census struct{}

// Usage is the memory of a command's processes.
type Usage struct{ Private, Resident, Largest int64 }

// NewCensus returns a census.
func NewCensus() (*Census, error) { return new(Census), nil }

// Take returns the usage of each command. It asks ps, as the kernel tells only a C library.
func (*Census) Take(commands []*Process) map[*Process]*Usage {
	usages, byGroup := map[*Process]*Usage{}, map[int]*Usage{}
	for _, p := range commands {
		usages[p] = new(Usage)
		byGroup[p.pid] = usages[p]
	}
	listing, _ := exec.Command("/bin/ps", "-A", "-o", "pgid=", "-o", "rss=").Output() // a listing that fails is an empty one
	for line := range strings.Lines(string(listing)) {
		var group int
		var kilobytes int64
		if _, err := fmt.Sscan(line, &group, &kilobytes); err == nil && byGroup[group] != nil {
			u := byGroup[group]
			u.Private, u.Resident, u.Largest = u.Private+kilobytes<<10, u.Resident+kilobytes<<10, max(u.Largest, kilobytes<<10)
		}
	}
	return usages
}

// Exact is no better than the estimate.
func (u *Usage) Exact() int64 { return u.Private }

// OOMKills is always zero.
func OOMKills() int { return 0 }
