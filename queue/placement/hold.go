package placement

import (
	"cmp"
	"slices"
)

// backfillShare is how many times shorter than the tasks that block a hold another must be, to run meanwhile.
const backfillShare = 10

// held returns what the pilot's room is kept for, if that still waits and could run there.
func (b *Backlog) held(p *Pilot) (*Demand, *Kind) {
	if p.Hold.Sweep != 0 {
		if d, k := b.find(p.Hold.Sweep, p.Hold.Kind); k != nil && b.Startable(d, k) > 0 && b.Suits(p, d, k) {
			return d, k
		}
	}
	return nil, nil
}

// backfills reports whether a task may use room that is held, because far longer ones keep the holder out anyway.
func (b *Backlog) backfills(p *Pilot, k, held *Kind) bool {
	long := slices.DeleteFunc(slices.Clone(p.Lanes), func(lane Lane) bool { return lane.Age < backfillShare*k.Runtime })
	beside := roomBeside(p, long)
	return k.Runtime > 0 && beside.takes(held.Size, b.Shared) == 0
}

// tenant is a busy pilot, with the waiting sweep on it that has the weakest claim to it.
type tenant struct {
	*Pilot
	was     Hold
	free    int
	weakest *Demand
}

// Reserve keeps room for the tasks that Place has left waiting while others with no better claim
// go on taking whatever comes free. It replaces every pilot's hold.
func (b *Backlog) Reserve(pilots []*Pilot) {
	var tenants []*tenant
	for _, p := range pilots {
		t := &tenant{Pilot: p, was: p.Hold, free: p.Free()}
		for _, lane := range p.Lanes {
			if d := b.Demand(lane.Sweep); d != nil && (t.weakest == nil || byClaim(d, t.weakest) > 0) {
				t.weakest = d
			}
		}
		if p.Hold = (Hold{}); t.weakest != nil {
			tenants = append(tenants, t)
		}
	}
	slices.SortStableFunc(tenants, func(x, y *tenant) int { return cmp.Compare(y.free, x.free) })
	claimants := make([]*Demand, len(b.Demands))
	for i := range b.Demands {
		claimants[i] = &b.Demands[i]
	}
	slices.SortStableFunc(claimants, byClaim)
	for _, d := range claimants {
		var tried PoolSet
		for i := range d.Kinds {
			// The largest kind that waits for a pool stands for the smaller ones.
			if k := &d.Kinds[i]; b.Startable(d, k) > 0 && (k.Pools&^tried != 0 || k.Home != "") {
				if k.Home == "" {
					tried |= k.Pools
				}
				b.reserve(d, k, tenants)
				tenants = slices.DeleteFunc(tenants, func(t *tenant) bool { return t.Hold.Sweep != 0 })
			}
		}
	}
}

// byClaim puts the sweep with the better claim to more room first.
func byClaim(x, y *Demand) int {
	return cmp.Or(cmp.Compare(y.Priority, x.Priority), cmp.Compare(x.Cores, y.Cores))
}

// reserve holds pilots for a kind, those that were held for it already first.
func (b *Backlog) reserve(d *Demand, k *Kind, tenants []*tenant) {
	hold, wanted, gained := Hold{d.Sweep, k.ID}, b.Startable(d, k), 0
	for _, again := range []bool{true, false} {
		for _, t := range tenants {
			if wanted <= 0 || (t.was == hold) != again {
				continue
			}
			rival := t.weakest
			underShare := d.Cores+2*gained+k.Size.CPUs < rival.Cores
			deserves := rival.Priority < d.Priority || rival.Priority == d.Priority && (underShare || !k.Served && gained == 0)
			if deserves && b.Suits(t.Pilot, d, k) {
				n := max(1, b.Capacity(t.Size, k.Size))
				t.Hold, wanted, gained = hold, wanted-n, gained+n*k.Size.CPUs
			}
		}
	}
}
