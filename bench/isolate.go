package main

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/prometheus/procfs"

	"scaler/internal/testrig"
)

// rootVariable tells the benchmarks' process where the binary has been built, and that it is isolated.
const rootVariable = "SCALER_BENCH_ROOT"

// peersPython has the peers. It is kept for the next run.
func peersPython() string {
	cache, _ := os.UserCacheDir() // without one, the working directory will do
	return filepath.Join(cache, "scaler-bench", "bin", "python")
}

// isolate builds scaler, installs the peers if need be, and runs this program again with loopback as its
// only network, since peers probe the machine's addresses. There it also sees only its own processes.
func isolate(needsPeers bool) error {
	root, err := os.MkdirTemp("", "scaler-bench-")
	self, selfErr := os.Executable()
	if err = cmp.Or(err, selfErr); err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(root) }()
	steps := [][]string{{"go", "build", "-o", filepath.Join(root, "scaler"), "scaler/cmd/scaler"}}
	if python := peersPython(); needsPeers {
		steps = append(steps, []string{"python3", "-m", "venv", filepath.Dir(filepath.Dir(python))}, []string{python, "-m", "pip", "install", "-q", "--disable-pip-version-check", "-r", "bench/python/requirements.txt"})
	}
	unshare := []string{"unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"}
	if os.Geteuid() != 0 {
		unshare = append(unshare, "--map-root-user")
	}
	for _, argv := range append(steps, slices.Concat(unshare, testrig.OnLoopback, []string{self}, os.Args[1:])) {
		cmd := exec.Command(argv[0], argv[1:]...)
		cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), "CGO_ENABLED=0", rootVariable+"="+root, "PATH="+os.Getenv("PATH")+":/usr/sbin"), os.Stdout, os.Stderr
		if err := cmd.Run(); err != nil {
			return fmt.Errorf("%s: %w", argv[0], err)
		}
	}
	return nil
}

// cost is what a tool's processes took over some work, all together.
type cost struct{ seconds, cpuSeconds, peakBytes float64 }

// othersCPU is the processor seconds of every process but this one, living or not.
func othersCPU() (seconds float64) {
	all, _ := procfs.AllProcs()
	for _, proc := range all {
		if stat, err := proc.Stat(); err == nil {
			if seconds += float64(stat.CUTime+stat.CSTime) / 100; proc.PID != os.Getpid() {
				seconds += stat.CPUTime()
			}
		}
	}
	return seconds
}

// othersMemory counts a page that several processes share once.
func othersMemory() (bytes float64) {
	all, _ := procfs.AllProcs()
	for _, proc := range all {
		if proc.PID != os.Getpid() {
			rollup, _ := proc.ProcSMapsRollup() // it may have ended
			bytes += float64(rollup.Pss)
		}
	}
	return bytes
}

// metered returns what work costs. Memory is looked at twice a second.
func metered(work func() error) (c cost, err error) {
	done, peak := make(chan struct{}), make(chan float64)
	go func() {
		for most, wait := 0.0, 100*time.Millisecond; ; wait = 500 * time.Millisecond {
			select {
			case <-done:
				peak <- most
				return
			case <-time.After(wait):
				most = max(most, othersMemory())
			}
		}
	}()
	before := othersCPU()
	c.seconds, err = seconds(work)
	c.cpuSeconds = othersCPU() - before
	close(done)
	c.peakBytes = <-peak
	return c, err
}

// peakMegabytes is the most resident memory that a process has had.
func peakMegabytes(pid int) (float64, error) {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return 0, err
	}
	status, err := proc.NewStatus()
	return float64(status.VmHWM) / 1e6, err
}
