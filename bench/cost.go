package main

import (
	"os"
	"time"

	"github.com/prometheus/procfs"
)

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
