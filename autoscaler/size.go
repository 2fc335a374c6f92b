package autoscaler

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"scaler/internal/units"
	"scaler/queue/ledger"
	"scaler/queue/placement"
	"scaler/queue/state"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

const (
	// Walltimes that we choose are whole steps, and have one to spare.
	walltimeStep = 15 * time.Minute
	// memoryRoom is a pilot's memory over what its tasks book, which keeps it from being crowded.
	memoryRoom = 1.2
	// Work that arrives bit by bit is expected to grow by this part, or to close that part of the gap to its recent peak.
	growth, peakShare = 0.3, 0.5
	// A pilot of at most this part of a node gives way to a larger one.
	giveWayShare = 0.5
)

// wish is a job that the waiting tasks would fill.
type wish struct {
	pool *poolPlan
	// lanes are the tasks that it is for. With whole, it must have a whole node all the same.
	lanes []placement.Lane
	whole bool
}

func (w wish) booked() sweep.Size { return (&placement.Pilot{Lanes: w.lanes}).Booked() }

// sizable reports whether pilots may be smaller than a node.
func (p *poolPlan) sizable() bool { return p.Shares && !p.fullSize && p.Sharing != wire.WholeNodes }

// shape turns a pool's wishes into jobs. A straggler holds all of its pilot, so many small pilots
// waste less than few large ones; but their number is limited, and more work may be on its way.
func (p *planner) shape(pool *poolPlan, wishes []wish, places int) (jobs []ledger.Job) {
	missing, least := 0, 0
	for _, w := range wishes {
		missing += w.booked().CPUs
	}
	if pool.cores > 0 { // work is arriving bit by bit
		expected := max(peakShare*float64(pool.Peak-pool.cores), growth*float64(pool.cores))
		least = min(pool.Size.CPUs, int(expected)/places)
		if pool.pending == pool.kept { // all can still be replaced, so there is less need to guess
			least = min(least, pool.cores/pool.kept*3/2)
		}
	}
	var unplaced sweep.Size // a pilot with no room for these tasks would only have to give way
	for d, k := range p.Backlog.Waiting {
		if k.Pools&^d.Closed&pool.bit != 0 {
			unplaced = unplaced.Envelope(k.Size)
		}
	}
	spare := max(0, min(int(p.Policy.Prefer.share*float64(places)), missing/max(1, least))-len(wishes))
	for _, w := range wishes {
		cores := w.booked().CPUs
		if !pool.sizable() || w.whole {
			jobs = append(jobs, p.job(pool, w, pool.Size))
			continue
		}
		more := spare * cores / missing
		spare, missing = spare-more, missing-cores
		for _, part := range w.split(1 + more) {
			jobs = append(jobs, p.job(pool, part, part.size(least, unplaced)))
		}
	}
	return jobs
}

// split deals the tasks out to at most n wishes.
func (w wish) split(n int) []wish {
	parts, next := make([]wish, n), 0
	for _, lane := range w.lanes {
		for range lane.Slots {
			parts[next].pool = w.pool
			placement.LaneFor(&parts[next].lanes, lane.Sweep, lane.Class, lane.Size).Slots++
			next = (next + 1) % n
		}
	}
	return slices.DeleteFunc(parts, func(part wish) bool { return part.pool == nil })
}

// size is the part of a node that holds the tasks, with room for more like them up to the least cores, or for one task more.
func (w wish) size(least int, task sweep.Size) sweep.Size {
	node, padded := w.pool.Size, &placement.Pilot{Lanes: slices.Clone(w.lanes)}
	first := &padded.Lanes[0]
	more := (least - padded.Booked().CPUs + first.Size.CPUs/2) / first.Size.CPUs
	first.Slots += max(0, min(more, placement.RoomFor(node, w.lanes, first.Size)))
	size := padded.Booked().Envelope(task)
	size.Resources = nil
	if node.GPUs > 0 { // a site may refuse a job without one
		for size.GPUs = max(1, (size.GPUs+sweep.WholeGPU-1)/sweep.WholeGPU) * sweep.WholeGPU; size.GPUs < node.GPUs && !placement.Packs(size.GPUs, padded.Lanes); {
			size.GPUs += sweep.WholeGPU
		}
	}
	share := sweep.Size{CPUs: size.CPUs, GPUs: size.GPUs}.PartOf(node)
	const megabyte = 1 << 20
	size.Mem = min(node.Mem, (int64(max(share*float64(node.Mem), memoryRoom*float64(size.Mem)))+megabyte-1)&^(megabyte-1))
	return size
}

// job gives a wish the walltime that its work needs, where that is known, so that it can backfill.
func (p *planner) job(pool *poolPlan, w wish, size sweep.Size) ledger.Job {
	job := ledger.Job{Asked: size, Walltime: pool.Walltime, Part: size.CPUs*wire.MaxRounding < pool.NodeCPUs}
	needed := time.Duration(0)
	for _, lane := range w.lanes {
		left := p.workLeft[lane.Sweep]
		if left == 0 {
			return job
		}
		needed = max(needed, left)
	}
	if needed = (2*needed + pool.Boot).Truncate(walltimeStep) + 2*walltimeStep; pool.Queues && !pool.fullSize && w.lanes != nil && needed < pool.Walltime {
		job.Walltime, job.Cut = needed, ledger.ToWork
	}
	return job
}

// giveWay frees the places of small pilots, when tasks wait that only larger ones would get through.
func (p *planner) giveWay() {
	for _, pool := range p.pools {
		if !pool.sizable() || pool.paused || pool.cramped == 0 || p.Policy.Budget > 0 && !p.affords(pool) {
			continue
		}
		var small []*state.PilotView
		for _, pilot := range p.kept {
			if pilot.Pool == pool.Name && pilot.Place.Followers == 0 && !pilot.Asked.Holds(pool.Size, nil) {
				small = append(small, pilot)
			}
		}
		slices.SortStableFunc(small, func(a, b *state.PilotView) int {
			return cmp.Or(cmp.Compare(a.Phase, b.Phase), a.Size.Compare(b.Size), b.Requested.Compare(a.Requested))
		})
		leaving, short, shutOut := map[string]bool{}, pool.cramped, p.isShutOut(pool)
		for _, pilot := range small {
			part := pilot.Size.PartOf(pool.Size)
			settled := pilot.Phase == ledger.Running || p.now.Sub(pilot.Requested) >= minPending
			if settled && (shutOut || part <= giveWayShare && short >= part) {
				leaving[pilot.ID], short, shutOut = true, short-(1-part), false
			}
		}
		p.dismiss(func(pilot *state.PilotView) string {
			if !leaving[pilot.ID] {
				return ""
			}
			return fmt.Sprintf("it has only %s, and a larger pilot needs its place", units.Count(pilot.Size.CPUs, "core"))
		})
	}
}

// isShutOut reports whether some task of the pool fits none of the pilots that there are or will be.
func (p *planner) isShutOut(pool *poolPlan) bool {
	if pool.imagined > 0 {
		return false
	}
	for d, k := range p.Backlog.Waiting {
		holds := func(pilot *state.PilotView) bool {
			return k.Pools&pilot.Place.Pool != 0 && p.Backlog.Holds(&pilot.Place, d, k)
		}
		if k.Pools&^d.Closed&pool.bit != 0 && !k.Served && !slices.ContainsFunc(p.kept, holds) {
			return true
		}
	}
	return false
}
