package placement

import (
	"maps"
	"math/bits"
	"slices"
	"sort"
	"time"

	"scaler/queue/sweep"
)

// PoolSet has a bit for each pool, in the order of the configuration.
type PoolSet uint64

// ByHand is the pool of pilots that were started by hand. It comes after all others.
const ByHand PoolSet = 1 << 63

// Count is the number of pools in the set.
func (s PoolSet) Count() int { return bits.OnesCount64(uint64(s)) }

// Backlog is the work that waits.
type Backlog struct {
	// Demands are in the order of their sweeps.
	Demands []Demand
	// Shared is what is left of each resource that is counted across the cluster.
	Shared map[string]int
	// Cores is the size of all running pilots together, over which short tasks are spread in
	// stock. With zero, none are.
	Cores int
	// free is scratch: the cores that Place has yet to book.
	free int
}

// Demand is a sweep's queued tasks.
type Demand struct {
	Sweep, Priority int
	// Slots is how many of its tasks run now, on Cores. MaxRunning bounds that unless it is zero.
	Slots, Cores, MaxRunning int
	// Depth is how many tasks a pilot may hold for each slot. Above 1, some wait there.
	Depth int
	// Mean is the runtime of a usual task, or zero if unknown. Least is how long the running ones have taken so far.
	Mean, Least time.Duration
	// Unfit nodes must not run its tasks, nor Suspects for the moment. Closed pools must not grow for it.
	Unfit, Suspects map[string]bool
	Closed          PoolSet
	// Once says that a task cannot run again if its pilot turns out to be too small.
	Once bool
	// Partner, unless nil, is the size of tasks that will have to follow on the same pilot.
	Partner *sweep.Size
	// Kinds ascend by ID, and are tried in that order.
	Kinds []Kind

	// Scratch: the first kind that the pilot being filled may yet take, a new slot's stock, and the last kind that suited that pilot.
	cursor, perSlot int
	suited          *Kind
}

// Kind is those queued tasks of a sweep that are alike.
type Kind struct {
	// ID is the class. It is negative for tasks that their history sets apart from their class.
	ID, Class int
	Queued    int
	Size      sweep.Size
	// Runtime is how long a task is likely to need at most. Zero: unknown.
	Runtime time.Duration
	// Bound is how long it is all but sure to need at most. Zero: unknown.
	Bound time.Duration
	Pools PoolSet
	// Home is the only pilot that may run them, and Avoid a node that may not.
	Home, Avoid string
	// Served says that some task of the class is running.
	Served bool
}

// Clone returns a backlog that can be booked without changing this one.
func (b Backlog) Clone() Backlog {
	b.Demands, b.Shared = slices.Clone(b.Demands), maps.Clone(b.Shared)
	for i := range b.Demands {
		b.Demands[i].Kinds = slices.Clone(b.Demands[i].Kinds)
	}
	return b
}

// Startable is how many more tasks of a kind could run at once, given the pilots.
func (b *Backlog) Startable(d *Demand, k *Kind) int {
	n := k.Queued
	if d.MaxRunning > 0 {
		n = min(n, d.MaxRunning-d.Slots)
	}
	if len(k.Size.Resources) == 0 { // even a loop over nothing shows, with a thousand sweeps
		return max(0, n)
	}
	for name, amount := range k.Size.Resources {
		if left, isShared := b.Shared[name]; isShared {
			n = min(n, left/amount)
		}
	}
	return max(0, n)
}

// Waiting yields each kind that lacks only a pilot.
func (b *Backlog) Waiting(yield func(*Demand, *Kind) bool) {
	for i := range b.Demands {
		d := &b.Demands[i]
		for j := range d.Kinds {
			if k := &d.Kinds[j]; b.Startable(d, k) > 0 && !yield(d, k) {
				return
			}
		}
	}
}

func (b *Backlog) find(sweepID, kindID int) (*Demand, *Kind) {
	d := b.Demand(sweepID)
	if d == nil {
		return nil, nil
	}
	i := sort.Search(len(d.Kinds), func(i int) bool { return d.Kinds[i].ID >= kindID })
	if i == len(d.Kinds) || d.Kinds[i].ID != kindID {
		return nil, nil
	}
	return d, &d.Kinds[i]
}

// Demand returns a sweep's queued tasks, if it has any.
func (b *Backlog) Demand(sweepID int) *Demand {
	i := sort.Search(len(b.Demands), func(i int) bool { return b.Demands[i].Sweep >= sweepID })
	if i == len(b.Demands) || b.Demands[i].Sweep != sweepID {
		return nil
	}
	return &b.Demands[i]
}

// Strongest returns the waiting sweep of the highest priority among those that run on a pilot, if any does.
func (b *Backlog) Strongest(p *Pilot) (strongest *Demand) {
	for _, lane := range p.Lanes {
		if d := b.Demand(lane.Sweep); d != nil && (strongest == nil || d.Priority > strongest.Priority) {
			strongest = d
		}
	}
	return strongest
}

// SaveShared keeps a shared resource from being taken in small amounts for ever, while a sweep of
// which nothing runs waits for more of it at once. No other task gets any until there is enough.
func (b *Backlog) SaveShared() {
	for name, left := range b.Shared {
		var first *Demand // in line for it
		wanted := 0
		for i := range b.Demands {
			d := &b.Demands[i]
			j := slices.IndexFunc(d.Kinds, func(k Kind) bool { return k.Size.Resources[name] > 0 })
			if j >= 0 && (first == nil || d.Priority > first.Priority || d.Priority == first.Priority && d.Slots == 0 && first.Slots > 0) {
				first, wanted = d, d.Kinds[j].Size.Resources[name]
			}
		}
		if wanted > left {
			b.Shared[name] = 0
		}
	}
}
