package process

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"scaler/internal/machine"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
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
	affinity unix.CPUSet
	cgroup   cgroup

	mu   sync.Mutex
	last int
	live map[string]uint64 // by token, when the command started, in clock ticks
}

// NewFamily makes this process the parent of every descendant that loses its own.
func NewFamily() (*Family, error) {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return nil, fmt.Errorf("becoming a subreaper: %w", err)
	}
	null, err := os.Open(os.DevNull)
	f := &Family{null: null, prefix: fmt.Sprintf("%s=%d.", TokenVariable, os.Getpid()), cgroup: delegatedCgroup(), live: map[string]uint64{}}
	_ = unix.SchedGetaffinity(0, &f.affinity) // with more CPUs than the mask holds, nothing is pinned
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
		all, _ := procfs.AllProcs() // without /proc there is nothing to go by
		killed := false
		for _, proc := range all {
			if stat, err := proc.Stat(); err == nil && stat.PPID == os.Getpid() && !f.belongsToLive(proc, stat) {
				_ = unix.Kill(proc.PID, unix.SIGKILL)
				killed = true
			}
		}
		if !killed {
			return
		}
	}
}

// hasOrphans reaps the orphans that have exited, and reports whether others remain.
func hasOrphans() bool {
	for {
		pid, err := unix.Wait4(-1, nil, unix.WNOHANG|unix.WNOTHREAD, nil)
		if pid <= 0 {
			return !errors.Is(err, unix.ECHILD)
		}
	}
}

// belongsToLive reports whether a process may be part of a command that still runs. One that has
// cleared its environment is spared as long as any command is old enough to have started it.
func (f *Family) belongsToLive(proc procfs.Proc, stat procfs.ProcStat) bool {
	environ, _ := proc.Environ()
	marked := slices.IndexFunc(environ, func(entry string) bool { return strings.HasPrefix(entry, f.prefix) })
	f.mu.Lock()
	defer f.mu.Unlock()
	if marked >= 0 {
		_, live := f.live[environ[marked]]
		return live
	}
	for _, started := range f.live {
		if started <= stat.Starttime {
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
	if self, err := procfs.Self(); err == nil {
		if status, err := self.NewStatus(); err == nil {
			f.ownPeak.Store(int64(status.VmHWM))
		}
	}
	return peak > f.ownPeak.Load()+slack
}
