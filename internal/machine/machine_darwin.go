package machine

import (
	"encoding/binary"
	"math"
	"os"
	"runtime"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// CPUs is how many cores there are.
func CPUs() int { return runtime.NumCPU() }

// Cores lists none, as nothing can be pinned.
func Cores() []Core { return nil }

// Claim claims none.
func Claim([]Core, int) []Core { return nil }

// MemoryLimit is math.MaxInt64, as nothing limits it.
func MemoryLimit() int64 { return math.MaxInt64 }

// Memory is how much memory there is.
func Memory() int64 {
	size, _ := unix.SysctlUint64("hw.memsize")
	return int64(size)
}

// Available is all of the memory, since macOS compresses and swaps rather than run out.
func Available() int64 { return Memory() }

// PIDs lists the user's processes.
func PIDs() (pids []int, err error) {
	all, err := unix.SysctlKinfoProcSlice("kern.proc.uid", os.Geteuid())
	for _, info := range all {
		pids = append(pids, int(info.Proc.P_pid))
	}
	return pids, err
}

// Find describes a process.
func Find(pid int) (Process, error) {
	const zombie = 5
	info, err := unix.SysctlKinfoProc("kern.proc.pid", pid)
	if err != nil {
		return Process{}, err
	}
	session, _ := unix.Getsid(pid) // one that has exited leads nothing
	return Process{
		PID: pid, Parent: int(info.Eproc.Ppid), Group: int(info.Eproc.Pgid), Started: uint64(info.Proc.P_starttime.Nano() / int64(ClockTick)),
		Leads: session == pid, Exited: info.Proc.P_stat == zombie,
	}, nil
}

// Environ returns the environment that a process started with. The kernel gives the number of
// arguments, the executable's path, padding, the arguments and then the variables.
func Environ(pid int) ([]string, error) {
	raw, err := unix.SysctlRaw("kern.procargs2", pid)
	if err != nil || len(raw) < 4 {
		return nil, err
	}
	_, rest, _ := strings.Cut(string(raw[4:]), "\x00")
	words := strings.Split(strings.TrimLeft(rest, "\x00"), "\x00")
	return words[min(len(words), int(binary.NativeEndian.Uint32(raw))):], nil
}

// Realm returns what a process id is unique within: this boot of the machine.
func Realm() (boot, namespace string, err error) {
	boot, err = unix.Sysctl("kern.bootsessionuuid")
	return boot, "", err
}

// Uptime counts from 1970 here, as start times do.
func Uptime() time.Duration { return time.Duration(time.Now().UnixNano()) }

// Monotonic is the clock of Python's time.monotonic.
func Monotonic() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_UPTIME_RAW, &now) // cannot fail for this clock
	return time.Duration(now.Nano())
}

// OwnGroup starts a process in a group of its own.
func OwnGroup() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

// Pipe returns the ends of a pipe, which no child inherits.
func Pipe() ([2]int, error) {
	return private(func() (ends [2]int, err error) {
		err = unix.Pipe(ends[:])
		return ends, err
	})
}

// Socketpair returns two connected sockets, which no child inherits.
func Socketpair() ([2]int, error) {
	return private(func() ([2]int, error) { return unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0) })
}

func private(open func() ([2]int, error)) ([2]int, error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	ends, err := open()
	if err == nil {
		unix.CloseOnExec(ends[0])
		unix.CloseOnExec(ends[1])
	}
	return ends, err
}
