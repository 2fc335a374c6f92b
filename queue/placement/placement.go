// Package placement decides which tasks go to which pilot. It is pure, and the live queue and the
// planner both use it, so the planner asks for exactly the pilots that the queue would fill.
package placement

import (
	"cmp"
	"slices"
	"time"
)

// FreshShare is the part of its life during which a pilot counts as new. A new pilot takes tasks of
// any length, since no other could offer much more.
const FreshShare = 0.1

// Demand is a sweep's queued tasks.
type Demand struct {
	Sweep  int
	Queued int
	CPUs   int
	// Slots is how many of its tasks run now; MaxRunning bounds that unless it is zero.
	Slots, MaxRunning int
	// Runtime is how long a task is likely to need at most. Zero: unknown.
	Runtime time.Duration
	// Depth is how many tasks a pilot may hold for each slot. Above 1, some wait there.
	Depth int
}

// Startable is how many more of the tasks could run at once, given the cores.
func (d *Demand) Startable() int {
	if d.MaxRunning == 0 {
		return d.Queued
	}
	return max(0, min(d.Queued, d.MaxRunning-d.Slots))
}

func (d *Demand) cores() int { return d.Slots * d.CPUs }

// Lane is the tasks of one sweep and size that a pilot holds, of which it runs Slots at a time.
type Lane struct {
	Sweep, CPUs  int
	Tasks, Slots int
	// Stalled says that its tasks have stopped moving, so more would only be handed back.
	Stalled bool
}

// Pilot is a place where tasks can run.
type Pilot struct {
	ID    string
	CPUs  int
	Lanes []Lane
	// Life is how long it can run tasks in all, and Age how much of that is spent. Zero Life: for ever.
	Life, Age time.Duration
}

// Free is the number of cores that no task has booked.
func (p *Pilot) Free() int {
	free := p.CPUs
	for _, lane := range p.Lanes {
		free -= lane.Slots * lane.CPUs
	}
	return free
}

// Suits reports whether the pilot, if it were empty, could run one of the tasks to its end.
func (p *Pilot) Suits(d *Demand) bool {
	fresh := float64(p.Age) <= FreshShare*float64(p.Life)
	return d.CPUs <= p.CPUs && (p.Life == 0 || fresh || d.Runtime < p.Life-p.Age)
}

func (p *Pilot) lane(d *Demand) *Lane {
	i := slices.IndexFunc(p.Lanes, func(l Lane) bool { return l.Sweep == d.Sweep && l.CPUs == d.CPUs })
	if i < 0 {
		i = len(p.Lanes)
		p.Lanes = append(p.Lanes, Lane{Sweep: d.Sweep, CPUs: d.CPUs})
	}
	return &p.Lanes[i]
}

// Grant gives Tasks more tasks to a pilot, which may then run Slots of that sweep at once.
type Grant struct {
	Pilot        string
	Sweep        int
	Tasks, Slots int
}

// Place books the demands on the pilots, changing both, and returns the grants. The fullest pilot
// is filled first, so that the others empty and can leave.
func Place(demands []Demand, pilots []Pilot) []Grant {
	slices.SortStableFunc(pilots, func(a, b Pilot) int { return cmp.Compare(a.Free(), b.Free()) })
	before := make([][]Lane, len(pilots))
	for i := range pilots {
		before[i] = slices.Clone(pilots[i].Lanes)
		Fill(demands, &pilots[i])
	}
	for i := range demands {
		stock(demands, &demands[i], pilots)
	}
	var grants []Grant
	for i, pilot := range pilots {
		for j, lane := range pilot.Lanes {
			if j < len(before[i]) {
				lane.Tasks -= before[i][j].Tasks
			}
			if lane.Tasks > 0 {
				grants = append(grants, Grant{Pilot: pilot.ID, Sweep: lane.Sweep, Tasks: lane.Tasks, Slots: lane.Slots})
			}
		}
	}
	return grants
}

// Fill books tasks on a pilot's free cores, always for the sweep that has the fewest, and returns how many.
func Fill(demands []Demand, pilot *Pilot) (placed int) {
	for free := pilot.Free(); free > 0; {
		var neediest *Demand
		rivals := 0
		for i := range demands {
			if d := &demands[i]; d.CPUs <= free && d.Startable() > 0 && pilot.Suits(d) {
				rivals++
				if neediest == nil || d.cores() < neediest.cores() {
					neediest = d
				}
			}
		}
		if neediest == nil {
			break
		}
		n := min(neediest.Startable(), max(1, free/neediest.CPUs/rivals))
		lane := pilot.lane(neediest)
		lane.Tasks += n
		lane.Slots += n
		neediest.Queued -= n
		neediest.Slots += n
		free -= n * neediest.CPUs
		placed += n
	}
	return placed
}

// stock lets short tasks wait on the pilots that run their sweep, so that no slot idles for a round
// trip. A stocked lane never frees its cores, so a sweep with more than its share goes without.
func stock(all []Demand, d *Demand, pilots []Pilot) {
	if d.Depth <= 1 || d.Queued == 0 || d.Slots == 0 || (d.MaxRunning > 0 && d.Slots > d.MaxRunning) {
		return
	}
	for i := range all {
		if other := &all[i]; other.Startable() > 0 && (other.Slots == 0 || other.cores()+other.CPUs < d.cores()) {
			return
		}
	}
	perSlot := (d.Queued + d.Slots - 1) / d.Slots // the last tasks are spread evenly
	for i := range pilots {
		for j := range pilots[i].Lanes {
			lane := &pilots[i].Lanes[j]
			if lane.Sweep != d.Sweep || lane.CPUs != d.CPUs || lane.Stalled || !pilots[i].Suits(d) {
				continue
			}
			n := max(0, min(d.Queued, lane.Slots*perSlot, lane.Slots*d.Depth-lane.Tasks))
			lane.Tasks += n
			d.Queued -= n
		}
	}
}
