// Package placement decides which tasks go to which pilot. It is pure, and the live queue and the
// planner both use it, so the planner asks for exactly the pilots that the queue would fill.
package placement

import (
	"cmp"
	"slices"

	"scaler/queue/sweep"
)

// Grant gives a pilot more Tasks of a kind. It may then run Slots of that lane at once.
type Grant struct {
	Pilot        string
	Sweep, Kind  int
	Size         sweep.Size
	Tasks, Slots int
}

// Place books the backlog on the pilots, changing both, and returns the grants. The fullest pilot
// is filled first, so that the others empty and can leave.
func (b *Backlog) Place(pilots []*Pilot) (grants []Grant) {
	defer func() { b.free = 0 }()
	free := make(map[*Pilot]int, len(pilots))
	for _, p := range pilots {
		free[p] = p.Free()
		b.free += free[p]
	}
	pilots = slices.SortedStableFunc(slices.Values(pilots), func(x, y *Pilot) int { return cmp.Compare(free[x], free[y]) })
	grant := func(p *Pilot, lane *Lane, k *Kind, tasks int) {
		if lane.grant == 0 || grants[lane.grant-1].Kind != k.ID {
			grants = append(grants, Grant{Pilot: p.ID, Sweep: lane.Sweep, Kind: k.ID, Size: k.Size})
			lane.grant = len(grants)
		}
		grants[lane.grant-1].Tasks += tasks
		grants[lane.grant-1].Slots = lane.Slots
	}
	b.spread()
	for _, p := range pilots {
		b.fill(p, grant)
	}
	b.spread()
	for _, p := range pilots {
		b.restock(p, grant)
		for i := range p.Lanes {
			p.Lanes[i].grant = 0
		}
	}
	return grants
}

// Fill books tasks on a pilot's free room, and reports whether there were any.
func (b *Backlog) Fill(p *Pilot) (placed bool) {
	b.fill(p, func(*Pilot, *Lane, *Kind, int) { placed = true })
	return placed
}

type granter func(p *Pilot, lane *Lane, k *Kind, tasks int)

// spread works out how many tasks each slot may get without leaving another slot short.
func (b *Backlog) spread() {
	cores := 0 // that all short tasks want
	for i := range b.Demands {
		for j := range b.Demands[i].Kinds {
			if k := &b.Demands[i].Kinds[j]; b.Demands[i].Depth > 1 {
				cores += k.Queued * k.Size.CPUs
			}
		}
	}
	for i := range b.Demands {
		d := &b.Demands[i]
		if d.perSlot = 1; d.Depth <= 1 || b.Cores == 0 {
			continue
		}
		if d.perSlot = cores / b.Cores; d.MaxRunning > 0 {
			tasks := 0
			for j := range d.Kinds {
				tasks += d.Kinds[j].Queued
			}
			d.perSlot = max(d.perSlot, tasks/d.MaxRunning)
		}
		d.perSlot = max(1, min(d.perSlot, d.Depth))
	}
}

// offer is a kind that a pilot has room for.
type offer struct {
	*Demand
	kind *Kind
	fit  int
	held bool
}

// outranks orders offers: by priority; then what the room was kept for; then what has fewer pools
// to choose from; then the sweep that has the fewest cores.
func (o offer) outranks(other offer) bool {
	switch mine, theirs := o.kind.Pools.Count(), other.kind.Pools.Count(); {
	case o.Priority != other.Priority:
		return o.Priority > other.Priority
	case o.held != other.held:
		return o.held
	case mine != theirs:
		return mine < theirs
	}
	return o.Cores < other.Cores
}

func (b *Backlog) fill(p *Pilot, grant granter) {
	for fresh := true; !p.Crowded && p.Free() > 0; {
		best, rivals, theirCores := b.bestOffer(p, fresh)
		if rivals == 0 {
			return
		}
		if fresh = best.held; best.held { // what was ruled out for its sake gets another look
			p.Hold = Hold{}
		}
		k := best.kind
		// It takes its part of all free cores in one place, or each pilot would run a little of every sweep.
		owed := ((theirCores+b.free)/rivals - best.Cores) / k.Size.CPUs
		slots := min(b.Startable(best.Demand, k), max(1, best.fit/rivals, min(best.fit, owed)))
		b.free = max(0, b.free-slots*k.Size.CPUs)
		tasks := slots
		if k.ID >= 0 {
			tasks = min(k.Queued, slots*max(1, best.perSlot))
		}
		lane := LaneFor(&p.Lanes, best.Sweep, k.Class, k.Size)
		lane.Tasks, lane.Slots = lane.Tasks+tasks, lane.Slots+slots
		k.Queued, k.Served = k.Queued-tasks, true
		best.Slots, best.Cores = best.Slots+slots, best.Cores+slots*k.Size.CPUs
		for name, amount := range k.Size.Resources {
			if _, isShared := b.Shared[name]; isShared {
				b.Shared[name] -= slots * amount
			}
		}
		grant(p, lane, k, tasks)
	}
}

// bestOffer returns what the pilot should take next, and how many sweeps of that priority it has room for, with their cores.
func (b *Backlog) bestOffer(p *Pilot, fresh bool) (best offer, rivals, cores int) {
	free := roomBeside(p, p.Lanes)
	holder, held := b.held(p)
	var besideHold room
	if holder != nil {
		besideHold = roomBeside(p, append(slices.Clip(p.Lanes), Lane{Size: held.Size, Slots: 1}))
	}
	for i := range b.Demands {
		o := offer{Demand: &b.Demands[i]}
		if fresh {
			o.cursor, o.suited = 0, nil
		}
		if o.Demand == holder {
			o.kind, o.fit, o.held = held, b.fit(&free, holder, held), true
		}
		for ; o.fit == 0 && o.cursor < len(o.Kinds); o.cursor++ { // room only shrinks, so no kind needs a second look
			k := &o.Kinds[o.cursor]
			if k.Queued == 0 || !free.mayTake(&k.Size) {
				continue
			}
			within := &free
			exempt := holder == nil || o.Priority > holder.Priority || k.Home != "" && held.Home == "" // the holder may be waiting for it
			if !exempt && !b.backfills(p, k, held) {
				within = &besideHold
			}
			if o.kind, o.fit, o.held = k, b.fit(within, o.Demand, k), false; o.fit > 0 {
				break
			}
		}
		if o.fit == 0 || (rivals > 0 && o.Priority < best.Priority) {
			continue
		}
		if rivals++; rivals > 1 && o.Priority > best.Priority {
			rivals, cores = 1, 0
		}
		if cores += o.Cores; rivals == 1 || o.outranks(best) {
			best = o
		}
	}
	return best, rivals, cores
}

// fit returns how many tasks of a kind could start in the room.
func (b *Backlog) fit(r *room, d *Demand, k *Kind) int {
	if b.Startable(d, k) == 0 || d.suited != k && !b.Suits(r.pilot, d, k) {
		return 0
	}
	d.suited = k
	n := r.takes(k.Size, b.Shared)
	if d.Partner != nil && k.Home == "" { // followers that piled up would be lost with the pilot
		ahead := r.pilot.Followers
		for _, lane := range r.lanes {
			if lane.Sweep == d.Sweep {
				ahead += lane.Tasks
			}
		}
		n = max(0, min(n, r.pilot.Size.CPUs-ahead))
	}
	return n
}

// restock lets short tasks wait on the pilots that run their like, so that no slot idles for a round
// trip. A stocked lane never frees its room, so a pilot whose room is wanted goes without.
func (b *Backlog) restock(p *Pilot, grant granter) {
	if holder, _ := b.held(p); holder != nil || p.Crowded {
		return
	}
	for i := range p.Lanes {
		lane := &p.Lanes[i]
		d, k := b.find(lane.Sweep, lane.Class)
		if k == nil || lane.Stalled || !k.Size.Equal(lane.Size) || (d.MaxRunning > 0 && d.Slots > d.MaxRunning) || !b.Suits(p, d, k) {
			continue
		}
		if n := min(k.Queued, lane.Slots*d.perSlot, lane.Slots*d.Depth-lane.Tasks); n > 0 {
			lane.Tasks += n
			k.Queued -= n
			grant(p, lane, k, n)
		}
	}
}
