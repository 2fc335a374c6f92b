package state

import (
	"slices"

	"scaler/queue/placement"
	"scaler/queue/sweep"
)

// trivialMemory is not worth booking. Leaving it out keeps small tasks in one lane.
const trivialMemory = 32 << 20

// learn aims for what most of the sweep's tasks stay under. The rest are caught by eviction.
func (sw *sweepState) learn(peak int64) {
	sw.peaks.add(float64(peak))
	usual := int64(min(sw.peaks.high(), sw.peaks.most))
	if usual < trivialMemory {
		sw.learned = 0
	} else if usual > sw.learned+sw.learned/50 || usual < sw.learned-sw.learned/8 { // every change opens new lanes
		sw.learned = usual
	}
}

// memorySizes lists, in ascending order, the memory of the nodes that could run a task but for that.
func (s *State) memorySizes(allowed placement.PoolSet, needs sweep.Needs, limits *sweep.Limits, home *pilotState) (sizes []int64) {
	if home != nil {
		return []int64{home.Size.Mem}
	}
	for _, pool := range s.cluster.within(allowed) {
		if s.cluster.shortfalls(pool, needs, limits.Checkpoint) == nil {
			sizes = append(sizes, pool.Size.Mem)
		}
	}
	slices.Sort(sizes)
	return sizes
}

// bookable rounds an estimate up, but never past the task's limit, or out of a node that would hold it.
func bookable(mem, limit int64, sizes []int64) int64 {
	booked := roundUp(mem)
	if limit > 0 {
		booked = min(booked, limit)
	}
	if node := smallestHolding(sizes, mem); node > 0 {
		booked = min(booked, node)
	}
	return booked
}

// smallestHolding returns the first size that is at least mem, or else the last. Zero is unknown.
func smallestHolding(sizes []int64, mem int64) int64 {
	if len(sizes) == 0 || sizes[0] == 0 {
		return 0
	}
	i, _ := slices.BinarySearch(sizes, mem)
	return sizes[min(i, len(sizes)-1)]
}

// moreMemory returns what a task should book after it was evicted with that peak, or zero if no node has more.
func (s *State) moreMemory(lease *leaseState, position int, peak int64) int64 {
	sw, had := lease.sweep, max(peak, lease.booked.Mem, trivialMemory)
	allowed, _ := s.cluster.withPartners(sw.terms, slices.Collect(sw.followers))
	sizes := s.memorySizes(allowed, lease.needs, &sw.terms.Limits, sw.history(position).home)
	node := smallestHolding(sizes, had+had/4)
	if node == 0 {
		node = lease.pilot.Size.Mem
	}
	if had >= node-node/20 {
		return 0
	}
	return min(roundUp(2*had), node)
}
