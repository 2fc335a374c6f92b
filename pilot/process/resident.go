package process

import (
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// What follows is for a process that serves one request after another, in place of Wait.

// Await waits up to the timeout for one of the files to be readable, for the process to end or, if asked, for output.
func (p *Process) Await(files []unix.PollFd, output bool, timeout time.Duration) (ended bool) {
	signal := p.watchExit()
	if signal.Fd < 0 && (timeout < 0 || timeout > exitCheck) {
		timeout = exitCheck
	}
	set := append(append(make([]unix.PollFd, 0, 6), files...), *signal)
	if output {
		set = append(set, p.pipes[Stdout], p.pipes[Stderr])
	}
	poll(set, timeout)
	copy(files, set)
	return (signal.Fd < 0 || set[len(files)].Revents != 0) && p.Ended()
}

// Ended reports whether the process has exited.
func (p *Process) Ended() bool { return p.exited(false) }

// Drain passes on the output that is waiting. A pipe holds a megabyte at most: more is from a writer that goes on.
func (p *Process) Drain(buffer []byte, sink func(stream int, data []byte)) {
	for left := 2 << 20; left > 0 && (p.pipes[Stdout].Fd >= 0 || p.pipes[Stderr].Fd >= 0); {
		n := p.read(0, buffer, sink)
		if left -= n; n == 0 {
			break
		}
	}
}

// Pin moves all of the process's threads to the CPUs.
func (p *Process) Pin(cpus []int) {
	set := setOf(cpus)
	threads, _ := os.ReadDir("/proc/" + strconv.Itoa(p.pid) + "/task") // it may have ended
	for _, thread := range threads {
		id, _ := strconv.Atoi(thread.Name())
		_ = setAffinity(id, &set)
	}
}
