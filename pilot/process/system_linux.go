package process

import (
	"cmp"
	"errors"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"scaler/internal/machine"
)

// maxrssUnit is that of a process's peak memory in its rusage.
const maxrssUnit = 1 << 10

type cpuSet = unix.CPUSet

func setOf(cpus []int) (set cpuSet) {
	for _, cpu := range cpus {
		set.Set(cpu)
	}
	return set
}

// ownAffinity is empty where there are more CPUs than the mask holds, and then nothing is pinned.
func ownAffinity() (set cpuSet) {
	_ = unix.SchedGetaffinity(0, &set)
	return set
}

// setAffinity confines a thread or, with zero, the calling one.
func setAffinity(thread int, set *cpuSet) error { return unix.SchedSetaffinity(thread, set) }

func adoptOrphans() error { return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }

// hasOrphans reaps the orphans that have exited, and reports whether others remain.
func hasOrphans() bool {
	for {
		pid, err := unix.Wait4(-1, nil, unix.WNOHANG|unix.WNOTHREAD, nil)
		if pid <= 0 {
			return !errors.Is(err, unix.ECHILD)
		}
	}
}

// ownPeak is the most memory that this process has had, or zero if that cannot be read.
func ownPeak() int64 {
	self, _ := procfs.Self()
	status, _ := self.NewStatus()
	return int64(status.VmHWM)
}

// forkInto starts a command in the cgroup whose directory is open, if that is not nil.
func forkInto(dir *os.File, command *Command, attributes *syscall.ProcAttr) (int, error) {
	if dir != nil {
		inside := *attributes
		inside.Sys = new(*attributes.Sys)
		inside.Sys.UseCgroupFD, inside.Sys.CgroupFD = true, int(dir.Fd())
		if pid, err := syscall.ForkExec(command.Path, command.Argv, &inside); err == nil { // that takes clone3, which old kernels and some containers lack
			return pid, nil
		}
	}
	return syscall.ForkExec(command.Path, command.Argv, attributes)
}

// openExitSignal returns a file that is readable once the process has exited.
func openExitSignal(pid int) (int, error) { return unix.PidfdOpen(pid, 0) }

// exited reports whether the process has, waiting for that if asked. It does not reap it, which keeps the group's id ours to signal.
func (p *Process) exited(wait bool) bool {
	flags := unix.WEXITED | unix.WNOWAIT
	if !wait {
		flags |= unix.WNOHANG
	}
	var info unix.Siginfo
	err := uninterrupted(func() error { return unix.Waitid(unix.P_PID, p.pid, &info, flags, nil) })
	return err != nil || info.Signo != 0
}

// poll waits for ever with a negative timeout. Its caller looks at what there is, and waits again.
func poll(files []unix.PollFd, timeout time.Duration) {
	var limit *unix.Timespec
	if timeout >= 0 {
		limit = new(unix.NsecToTimespec(int64(timeout)))
	}
	_, _ = unix.Ppoll(files, limit, nil)
}

// delegatedCgroup returns this process's cgroup, ready to have one below it for each command, if
// that is allowed. A cgroup that others are in is not ours to rearrange.
func delegatedCgroup() cgroup {
	own := cgroup(machine.Cgroup(""))
	controllers, _ := os.ReadFile(own.path("cgroup.controllers"))
	if own == "" || !slices.Contains(strings.Fields(string(controllers)), "memory") ||
		!slices.Equal(machine.Numbers(own.path("cgroup.procs")), []int64{int64(os.Getpid())}) {
		return ""
	}
	leaf := cgroup(own.path("pilot")) // only a cgroup with no process of its own can hand out memory
	if cmp.Or(os.Mkdir(string(leaf), 0o700), leaf.write("cgroup.procs", "0"), own.write("cgroup.subtree_control", "+memory")) != nil {
		return ""
	}
	return own
}
