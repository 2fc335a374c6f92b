package machine

import (
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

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

// Available is how much memory could be had without swapping, or all of it if that is not known.
func Available() int64 {
	if fs, err := procfs.NewDefaultFS(); err == nil {
		if info, err := fs.Meminfo(); err == nil && info.MemAvailableBytes != nil {
			return int64(*info.MemAvailableBytes)
		}
	}
	return Memory()
}
