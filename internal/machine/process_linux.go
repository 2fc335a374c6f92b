package machine

import (
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// PIDs lists the processes.
func PIDs() (pids []int, err error) {
	all, err := procfs.AllProcs()
	for _, proc := range all {
		pids = append(pids, proc.PID)
	}
	return pids, err
}

// Find describes a process.
func Find(pid int) (Process, error) {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return Process{}, err
	}
	stat, err := proc.Stat()
	return Process{PID: pid, Parent: stat.PPID, Group: stat.PGRP, Started: stat.Starttime, Leads: stat.Session == pid, Exited: stat.State == "Z" && stat.NumThreads <= 1}, err
}

// Environ returns the environment that a process started with. Other users' cannot be read.
func Environ(pid int) ([]string, error) {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return nil, err
	}
	return proc.Environ()
}

// Realm returns what a process id is unique within: this boot of the machine, and a namespace.
func Realm() (boot, namespace string, err error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	namespace, _ = os.Readlink("/proc/self/ns/pid") // a kernel without namespaces has only one
	return strings.TrimSpace(string(id)), namespace, err
}

// Uptime is the time since the machine started.
func Uptime() time.Duration { return clock(unix.CLOCK_BOOTTIME) }

// Monotonic is the clock of Python's time.monotonic.
func Monotonic() time.Duration { return clock(unix.CLOCK_MONOTONIC) }

func clock(id int32) time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(id, &now) // cannot fail for these clocks
	return time.Duration(now.Nano())
}

// OwnGroup starts a process in a group of its own, to be killed if the thread that started it ends.
func OwnGroup() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

// Pipe returns the ends of a pipe, which no child inherits.
func Pipe() (ends [2]int, err error) {
	err = unix.Pipe2(ends[:], unix.O_CLOEXEC)
	return ends, err
}

// Socketpair returns two connected sockets, which no child inherits.
func Socketpair() ([2]int, error) {
	return unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
}
