package process

import (
	"runtime"
)

// Thread is an OS thread that starts commands. They inherit its affinity, and die when it ends.
type Thread struct {
	*Family
	pinned cpuSet
	// Buffer is for Wait.
	Buffer []byte
}

// Thread locks the calling goroutine to its thread, for good.
func (f *Family) Thread() *Thread {
	runtime.LockOSThread()
	return &Thread{Family: f, Buffer: make([]byte, 64<<10)}
}

// pin confines the thread to the CPUs or, with none, frees it.
func (t *Thread) pin(cpus []int) {
	wanted := t.affinity
	if cpus != nil {
		wanted = setOf(cpus)
	}
	// It fails only if the job's own CPUs have changed, and then the kernel has moved us already.
	if wanted != t.pinned && setAffinity(0, &wanted) == nil {
		t.pinned = wanted
	}
}
