// Package machine finds out what this process may use of the machine that it runs on. What cannot
// be read counts as absent: containers and old kernels hide much.
package machine

import (
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

const cgroupRoot = "/sys/fs/cgroup"

// Cgroup returns the directory of this process's cgroup for a version 1 controller or, with no name, of version 2.
func Cgroup(controller string) string {
	self, _ := procfs.Self()
	groups, _ := self.Cgroups()
	for _, group := range groups {
		if slices.Contains(group.Controllers, controller) || controller == "" && group.HierarchyID == 0 {
			return filepath.Join(cgroupRoot, controller, group.Path)
		}
	}
	return ""
}

// Numbers returns the words of a file as numbers. Other words, such as "max", are zero.
func Numbers(path string) (numbers []int64) {
	text, _ := os.ReadFile(path)
	for word := range strings.FieldsSeq(string(text)) {
		n, _ := strconv.ParseInt(word, 10, 64)
		numbers = append(numbers, n)
	}
	return numbers
}

// tightest returns the least limit of a cgroup and those above it, or otherwise.
func tightest(otherwise int64, controller string, limit func(dir string) int64) int64 {
	for dir := Cgroup(controller); strings.HasPrefix(dir, cgroupRoot); dir = filepath.Dir(dir) {
		if found := limit(dir); found > 0 {
			otherwise = min(otherwise, found)
		}
	}
	return otherwise
}

func inFile(name string) func(dir string) int64 {
	return func(dir string) int64 { return append(Numbers(filepath.Join(dir, name)), 0)[0] }
}

func coresOfQuota(files ...string) func(dir string) int64 {
	return func(dir string) int64 {
		var numbers []int64
		for _, name := range files {
			numbers = append(numbers, Numbers(filepath.Join(dir, name))...)
		}
		if len(numbers) != 2 || numbers[1] == 0 {
			return 0
		}
		return (numbers[0] + numbers[1] - 1) / numbers[1]
	}
}

// CPUs is how many cores the affinity mask and the cgroups allow.
func CPUs() int {
	cpus := tightest(int64(runtime.NumCPU()), "", coresOfQuota("cpu.max"))
	return int(tightest(cpus, "cpu", coresOfQuota("cpu.cfs_quota_us", "cpu.cfs_period_us")))
}

// MemoryLimit is how much memory the cgroups allow, or math.MaxInt64.
func MemoryLimit() int64 {
	return tightest(tightest(math.MaxInt64, "", inFile("memory.max")), "memory", inFile("memory.limit_in_bytes"))
}

// Memory is how much memory there is within that limit, in whole megabytes.
func Memory() int64 {
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info) // it fails only for a bad address
	return min(int64(info.Totalram)*int64(info.Unit), MemoryLimit()) &^ (1<<20 - 1)
}

// Uptime is the time since the machine started, by the clock that /proc gives start times in.
func Uptime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // cannot fail for this clock
	return time.Duration(now.Nano())
}

// ClockTick is the unit of start times in /proc, the same on every architecture that Go supports.
const ClockTick = 10 * time.Millisecond

// Age is how long ago this process was forked, whatever it has run since.
func Age() time.Duration {
	self, _ := procfs.Self()
	stat, err := self.Stat()
	if err != nil {
		return 0
	}
	return max(0, Uptime()-time.Duration(stat.Starttime)*ClockTick)
}
