// Package machine finds out what this process may use of the machine that it runs on, and hides
// how Linux and macOS differ. What cannot be read counts as absent: containers and old kernels hide much.
package machine

import (
	"os"
	"time"
)

// Core is a physical core: its NUMA node, and those of its hardware threads that may be used.
type Core struct {
	Node    string
	Threads []int
}

// Process is what the kernel says of one.
type Process struct {
	PID, Parent, Group int
	// Started is when it was forked, in ClockTicks of Uptime.
	Started uint64
	// Leads says that it leads a session, and Exited that it only waits to be reaped.
	Leads, Exited bool
}

// ClockTick is the unit of start times in /proc, the same on every architecture that Go supports.
const ClockTick = 10 * time.Millisecond

// Age is how long ago this process was forked, whatever it has run since.
func Age() time.Duration {
	self, err := Find(os.Getpid())
	if err != nil {
		return 0
	}
	return max(0, Uptime()-time.Duration(self.Started)*ClockTick)
}
