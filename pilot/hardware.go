package pilot

import (
	"math/rand/v2"
	"slices"
	"strings"

	"scaler/internal/machine"
	"scaler/pilot/share"
	"scaler/queue/sweep"
)

// hardware is what a pilot has to hand out.
type hardware struct {
	free  int
	cores *share.Cores // nil if it has no cores of its own to pin tasks to
	gpus  machine.GPUs
	inUse share.GPUs
}

// allotment is what one task has.
type allotment struct {
	threads []int
	devices []int
}

func newHardware(cpus int, gpus machine.GPUs) *hardware {
	h := &hardware{free: cpus, gpus: gpus, inUse: make(share.GPUs, len(gpus.Devices))}
	cores, threads := machine.Cores(), 0
	for _, core := range cores {
		threads += len(core.Threads)
	}
	if threads > cpus { // nothing says which are ours, so at least keep clear of other pilots
		cores = machine.Claim(cores, cpus)
	}
	if threads >= cpus && cores != nil {
		first := rand.N(len(cores)) // two pilots with the same cores should not both fill them from the first
		h.cores = share.NewCores(slices.Concat(cores[first:], cores[:first]))
	}
	return h
}

func (h *hardware) take(size sweep.Size) (given allotment, ok bool) {
	if size.CPUs > h.free {
		return given, false
	}
	if given.devices, ok = h.inUse.Take(size.GPUs); !ok {
		return given, false
	}
	if h.free -= size.CPUs; h.cores != nil {
		given.threads = h.cores.Take(size.CPUs)
	}
	return given, true
}

func (h *hardware) give(given allotment, size sweep.Size) {
	h.inUse.Give(given.devices, size.GPUs)
	if h.free += size.CPUs; h.cores != nil {
		h.cores.Give(given.threads)
	}
}

// gpuVariables show a task its devices, or none.
func (h *hardware) gpuVariables(devices []int) (entries []string) {
	if len(devices) == 0 {
		return []string{machine.CUDA + "=", machine.ROCm + "="}
	}
	names := make([]string, len(devices))
	for i, device := range devices {
		names[i] = h.gpus.Devices[device]
	}
	for _, variable := range h.gpus.Variables {
		entries = append(entries, variable+"="+strings.Join(names, ","))
	}
	return entries
}
