// Package process starts commands cheaply, collects their output, and leaves nothing of them behind.
package process

import (
	"cmp"
	"errors"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"scaler/internal/machine"
)

// exitCheck is how long descendants that hold an ended process's output get, for a last `tee` or
// `gzip` to finish. Before Linux 5.3, it is also how often a process is checked for having ended.
const exitCheck = 100 * time.Millisecond

// The output streams.
const (
	Stdout = iota
	Stderr
	exitSignal
)

// Command says what to start.
type Command struct {
	Path, Dir string
	Argv, Env []string
	// Stdin, unless nil, replaces /dev/null.
	Stdin *os.File
	// Files take a stream in place of Wait's sink, where they are not nil.
	Files [2]*os.File
	// CPUs are those that it may run on. None: all.
	CPUs []int
	// MemoryLimit, unless zero, is enforced here if a cgroup is delegated. Otherwise that takes a Census.
	MemoryLimit int64
	// Brief says that it is likely to end before its memory could matter.
	Brief bool
}

// Process is a running command, the leader of its own process group.
type Process struct {
	family *Family
	token  string
	pid    int
	cgroup cgroup
	// Pipes rather than files, so that a task that outruns the server waits instead of filling memory.
	// The third entry signals the exit of a process that has lasted.
	pipes [3]unix.PollFd

	mu     sync.Mutex
	reaped bool
}

// Exit is how a process ended.
type Exit struct {
	Status syscall.WaitStatus
	// PeakMem is that of its largest process, in bytes, or zero if that is too small to tell.
	PeakMem int64
	CPU     time.Duration
	// OverLimit says that its cgroup ran out of memory.
	OverLimit bool
}

// Start starts a command.
func (t *Thread) Start(command Command) (_ *Process, err error) {
	p := &Process{family: t.Family, token: t.register(), pipes: [3]unix.PollFd{{Fd: -1}, {Fd: -1}, {Fd: -1}}}
	defer func() {
		if err != nil {
			p.close()
		}
	}()
	files := [3]uintptr{cmp.Or(command.Stdin, t.null).Fd()}
	for stream, file := range command.Files {
		if file != nil {
			files[1+stream] = file.Fd()
			continue
		}
		ends, err := machine.Pipe()
		if err != nil {
			return nil, err
		}
		defer unix.Close(ends[1])
		p.pipes[stream], files[1+stream] = unix.PollFd{Fd: int32(ends[0]), Events: unix.POLLIN}, uintptr(ends[1])
	}
	attributes := &syscall.ProcAttr{
		Dir: command.Dir, Env: append(command.Env, p.token), Files: files[:],
		Sys: machine.OwnGroup(),
	}
	var dir *os.File
	if t.cgroup != "" && command.MemoryLimit > 0 {
		if p.cgroup, dir = t.cgroup.child(p.token, command.MemoryLimit); dir != nil {
			defer dir.Close()
		}
	}
	t.pin(command.CPUs)
	p.pid, err = forkInto(dir, &command, attributes)
	if err == nil && !command.Brief {
		expose(p.pid)
	}
	return p, err
}

// Signal signals the process group. It is safe at any time, from any goroutine.
func (p *Process) Signal(signal syscall.Signal) { p.kill(-p.pid, signal) }

// SignalLeader signals the command itself, and none of its children, which might have no handler.
func (p *Process) SignalLeader(signal syscall.Signal) { p.kill(p.pid, signal) }

func (p *Process) kill(id int, signal syscall.Signal) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.reaped { // until then the id cannot have been reused
		_ = unix.Kill(id, signal)
	}
}

// Wait passes output to sink until the process has exited, then kills what is left of its group.
// The data that sink gets lies in buffer, which is reused.
func (p *Process) Wait(buffer []byte, sink func(stream int, data []byte)) Exit {
	checked := time.Now()
	for exited := false; p.pipes[Stdout].Fd >= 0 || p.pipes[Stderr].Fd >= 0; {
		if signal := &p.pipes[exitSignal]; signal.Fd >= 0 {
			if p.read(-time.Millisecond, buffer, sink); signal.Fd < 0 {
				exited, checked = true, time.Now()
			}
		} else if p.read(exitCheck, buffer, sink); time.Since(checked) >= exitCheck {
			if exited {
				break
			}
			exited, checked = p.exited(false), time.Now()
			p.watchExit()
		}
	}
	p.exited(true)
	closePipe(&p.pipes[exitSignal])
	p.Signal(unix.SIGKILL)
	p.Drain(buffer, sink)
	defer p.close()
	return p.reap()
}

// watchExit returns the entry that signals the exit, opening it if the kernel can.
func (p *Process) watchExit() *unix.PollFd {
	signal := &p.pipes[exitSignal]
	if signal.Fd < 0 {
		if fd, err := openExitSignal(p.pid); err == nil {
			*signal = unix.PollFd{Fd: int32(fd), Events: unix.POLLIN}
		}
	}
	return signal
}

// read takes what the pipes have within the timeout, and returns how much that was.
func (p *Process) read(timeout time.Duration, buffer []byte, sink func(int, []byte)) (total int) {
	if err := uninterrupted(func() error { _, err := unix.Poll(p.pipes[:], int(timeout.Milliseconds())); return err }); err != nil {
		return 0
	}
	for stream := range p.pipes {
		pipe, n := &p.pipes[stream], 0
		if pipe.Revents&unix.POLLIN != 0 && stream != exitSignal {
			_ = uninterrupted(func() (err error) { n, err = unix.Read(int(pipe.Fd), buffer); return err })
		}
		if n > 0 {
			sink(stream, buffer[:n])
			total += n
		} else if pipe.Revents != 0 {
			closePipe(pipe)
		}
	}
	return total
}

func (p *Process) reap() Exit {
	p.mu.Lock()
	defer p.mu.Unlock()
	exit := Exit{Status: syscall.WaitStatus(unix.SIGKILL)} // were the wait to fail, never a success
	var usage syscall.Rusage
	_ = uninterrupted(func() error { _, err := syscall.Wait4(p.pid, &exit.Status, 0, &usage); return err })
	p.reaped, exit.OverLimit = true, p.cgroup != "" && p.cgroup.overflowed()
	exit.CPU = time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	if peak := usage.Maxrss * maxrssUnit; p.family.exceedsOwnPeak(peak) {
		exit.PeakMem = peak
	}
	return exit
}

func (p *Process) close() {
	for i := range p.pipes {
		closePipe(&p.pipes[i])
	}
	p.family.unregister(p.token)
	if p.cgroup != "" {
		p.cgroup.remove()
	}
}

func closePipe(pipe *unix.PollFd) {
	if pipe.Fd >= 0 {
		_ = unix.Close(int(pipe.Fd))
		pipe.Fd = -1
	}
}

func uninterrupted(call func() error) error {
	for {
		if err := call(); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}
