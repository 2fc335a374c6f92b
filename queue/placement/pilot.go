package placement

import (
	"cmp"
	"math"
	"slices"
	"time"

	"scaler/queue/sweep"
)

// FreshShare is the part of its life during which a pilot counts as new. A new pilot takes tasks of
// any length, since no other could offer much more.
const FreshShare = 0.1

// Lane is the tasks of one sweep, class and size that a pilot holds, of which it runs Slots at a time.
type Lane struct {
	Sweep, Class int
	Size         sweep.Size
	Tasks, Slots int
	// Age is how long its oldest task has been there.
	Age time.Duration
	// Stalled says that its tasks have stopped moving, so more would only be handed back.
	Stalled bool

	grant int // scratch: its place among the grants, from 1
}

// Pilot is a place where tasks can run.
type Pilot struct {
	ID string
	// Site names its node. It is empty until the pilot runs.
	Site  string
	Pool  PoolSet
	Size  sweep.Size
	Lanes []Lane
	// Life is how long it can run tasks in all, and Age how much of that is spent. Zero Life: for ever.
	Life, Age time.Duration
	// Short says that its life was cut to fit other work, so it takes only tasks that are sure to fit.
	Short bool
	// Followers counts the unfinished tasks that can run nowhere else.
	Followers int
	// Crowded says that it is too short of memory to start a task.
	Crowded bool
	Hold    Hold
}

// Hold names the kind of task that a pilot's room is kept for as it comes free. The zero value is none.
type Hold struct{ Sweep, Kind int }

// LaneFor returns the lane for such tasks, adding it if need be.
func LaneFor(lanes *[]Lane, sweepID, class int, size sweep.Size) *Lane {
	for i := range *lanes {
		if lane := &(*lanes)[i]; lane.Sweep == sweepID && lane.Class == class && lane.Size.Equal(size) {
			return lane
		}
	}
	*lanes = append(*lanes, Lane{Sweep: sweepID, Class: class, Size: size})
	return &(*lanes)[len(*lanes)-1]
}

// Booked is the cores, memory and GPUs that its tasks have booked.
func (p *Pilot) Booked() (booked sweep.Size) {
	for i := range p.Lanes {
		lane := &p.Lanes[i]
		booked.CPUs += lane.Slots * lane.Size.CPUs
		booked.Mem += int64(lane.Slots) * lane.Size.Mem
		booked.GPUs += lane.Slots * lane.Size.GPUs
	}
	return booked
}

// Free is the number of cores that no task has booked.
func (p *Pilot) Free() int { return p.Size.CPUs - p.Booked().CPUs }

// Suits reports whether the pilot, if it were empty, could run one of the tasks to its end.
func (b *Backlog) Suits(p *Pilot, d *Demand, k *Kind) bool {
	if k.Home != "" {
		return k.Home == p.ID
	}
	return k.Pools&p.Pool != 0 && p.lasts(d, k) &&
		(p.Site == "" || p.Site != k.Avoid && !d.Unfit[p.Site] && !d.Suspects[p.Site]) && b.Holds(p, d, k)
}

func (p *Pilot) lasts(d *Demand, k *Kind) bool {
	if p.Short {
		return k.Bound > 0 && k.Bound < p.Life-p.Age
	}
	fresh := float64(p.Age) <= FreshShare*float64(p.Life)
	return p.Life == 0 || fresh || max(k.Runtime, d.Least) < p.Life-p.Age
}

// Holds reports whether the pilot is large enough for one of the tasks, and for whatever must follow it.
func (b *Backlog) Holds(p *Pilot, d *Demand, k *Kind) bool {
	return p.Size.Holds(k.Size, b.Shared) && (d.Partner == nil || p.Size.Holds(*d.Partner, b.Shared))
}

// room is what is left of a pilot beside some lanes.
type room struct {
	pilot *Pilot
	lanes []Lane
	cpus  int
	mem   int64
}

func roomBeside(p *Pilot, lanes []Lane) room {
	booked := (&Pilot{Lanes: lanes}).Booked()
	return room{pilot: p, lanes: lanes, cpus: p.Size.CPUs - booked.CPUs, mem: cmp.Or(p.Size.Mem, math.MaxInt64) - booked.Mem}
}

// mayTake is a quick look at what rules out most tasks.
func (r *room) mayTake(size *sweep.Size) bool {
	return size.CPUs <= r.cpus && (size.Mem <= r.mem || size.Mem == 0)
}

// takes returns how many tasks of a size there is room for.
func (r *room) takes(size sweep.Size, shared map[string]int) int {
	n := r.cpus / size.CPUs
	if size.Mem > 0 {
		n = min(n, int(r.mem/size.Mem))
	}
	if size.GPUs > 0 {
		n = min(n, r.gpusTake(size.GPUs))
	}
	if size.Company > 0 {
		n = min(n, r.suspectsTake(size.Company))
	}
	if len(size.Resources) > 0 {
		n = min(n, r.resourcesTake(size.Resources, shared))
	}
	return max(0, n)
}

// resourcesTake counts by the resources that belong to the node.
func (r *room) resourcesTake(needs, shared map[string]int) int {
	n := math.MaxInt
	for name, amount := range needs {
		if _, isShared := shared[name]; !isShared {
			left := r.pilot.Size.Resources[name]
			for _, lane := range r.lanes {
				left -= lane.Slots * lane.Size.Resources[name]
			}
			n = min(n, left/amount)
		}
	}
	return n
}

// suspectsTake is how many more tasks that may kill the pilot it can have. The most suspect of them decides.
func (r *room) suspectsTake(company int) int {
	present := 0
	for _, lane := range r.lanes {
		if lane.Size.Company > 0 {
			present, company = present+lane.Slots, min(company, lane.Size.Company)
		}
	}
	return company - present
}

// gpusTake counts by devices, since a share of a GPU cannot straddle two. It packs the largest first.
func (r *room) gpusTake(amount int) (n int) {
	var shares []int
	whole := r.pilot.Size.GPUs / sweep.WholeGPU
	for _, lane := range r.lanes {
		if whole -= lane.Slots * (lane.Size.GPUs / sweep.WholeGPU); lane.Size.GPUs%sweep.WholeGPU != 0 {
			shares = append(shares, slices.Repeat([]int{lane.Size.GPUs}, lane.Slots)...)
		}
	}
	slices.Sort(shares)
	var left []int // on each device that is shared
	for _, share := range slices.Backward(shares) {
		if i := slices.IndexFunc(left, func(l int) bool { return l >= share }); i >= 0 {
			left[i] -= share
		} else {
			left, whole = append(left, sweep.WholeGPU-share), whole-1
		}
	}
	if amount >= sweep.WholeGPU || whole < 0 {
		return whole * sweep.WholeGPU / amount
	}
	for _, l := range left {
		n += l / amount
	}
	return n + whole*(sweep.WholeGPU/amount)
}

// RoomFor is how many more tasks of a size a node has the cores, memory and GPUs for.
func RoomFor(node sweep.Size, lanes []Lane, task sweep.Size) int {
	task.Resources = nil
	beside := roomBeside(&Pilot{Size: node}, lanes)
	return beside.takes(task, nil)
}

// Packs reports whether the lanes' tasks fit on that amount of GPUs.
func Packs(gpus int, lanes []Lane) bool {
	beside := roomBeside(&Pilot{Size: sweep.Size{GPUs: gpus}}, lanes)
	return beside.gpusTake(sweep.WholeGPU) >= 0
}

// Capacity is how many tasks of a size an empty node runs at once.
func (b *Backlog) Capacity(node, task sweep.Size) int {
	empty := roomBeside(&Pilot{Size: node}, nil)
	return empty.takes(task, b.Shared)
}
