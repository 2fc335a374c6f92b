package process

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"scaler/internal/machine"
)

// The kernel hands orphans to a subreaper's main thread. Keeping the main goroutine there, and so
// every command off it, lets one system call tell whether there are any.
func init() { runtime.LockOSThread() }

// TokenVariable marks a command's descendants, wherever in the process tree they end up.
const TokenVariable = "SCALER_PROCESS"

// Family is all the descendants of this process. There may be only one, and it must start them all.
type Family struct {
	null     *os.File
	prefix   string
	ownPeak  atomic.Int64
	affinity cpuSet
	cgroup   cgroup

	mu   sync.Mutex
	last int
	live map[string]uint64 // by token, when the command started, in clock ticks
}

// NewFamily makes this process the parent of every descendant that loses its own.
func NewFamily() (*Family, error) {
	if err := adoptOrphans(); err != nil {
		return nil, fmt.Errorf("becoming a subreaper: %w", err)
	}
	null, err := os.Open(os.DevNull)
	f := &Family{null: null, prefix: fmt.Sprintf("%s=%d.", TokenVariable, os.Getpid()), cgroup: delegatedCgroup(), affinity: ownAffinity(), live: map[string]uint64{}}
	return f, err
}

func (f *Family) register() (token string) {
	now := machine.Uptime()
	f.mu.Lock()
	defer f.mu.Unlock()
	f.last++
	token = f.prefix + strconv.Itoa(f.last)
	f.live[token] = uint64(now / machine.ClockTick)
	return token
}

func (f *Family) unregister(token string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.live, token)
}

// KillStrays kills the descendants of commands that have ended, such as daemons that left their
// process group. It must be called from the main goroutine.
func (f *Family) KillStrays() {
	// Killing a stray orphans its children in turn. One stuck in the kernel is left for next time.
	for deadline := time.Now().Add(time.Second); hasOrphans() && time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		all, _ := machine.PIDs() // without /proc there is nothing to go by
		killed := false
		for _, pid := range all {
			if found, err := machine.Find(pid); err == nil && found.Parent == os.Getpid() && !f.belongsToLive(found) {
				_ = unix.Kill(pid, unix.SIGKILL)
				killed = true
			}
		}
		if !killed {
			return
		}
	}
}

// belongsToLive reports whether a process may be part of a command that still runs. One that has
// cleared its environment is spared as long as any command is old enough to have started it.
func (f *Family) belongsToLive(found machine.Process) bool {
	environ, _ := machine.Environ(found.PID)
	marked := slices.IndexFunc(environ, func(entry string) bool { return strings.HasPrefix(entry, f.prefix) })
	f.mu.Lock()
	defer f.mu.Unlock()
	if marked >= 0 {
		_, live := f.live[environ[marked]]
		return live
	}
	for _, started := range f.live {
		if started <= found.Started {
			return true
		}
	}
	return false
}

// exceedsOwnPeak reports whether a child's peak memory is its own. The kernel starts a child's
// figure from its parent's, so a smaller one only repeats ours.
func (f *Family) exceedsOwnPeak(peak int64) bool {
	const slack = 2 << 20 // the kernel's counters are approximate
	if peak <= f.ownPeak.Load()+slack {
		return false
	}
	f.ownPeak.Store(ownPeak())
	return peak > f.ownPeak.Load()+slack
}
