package placement_test

import (
	"fmt"
	"reflect"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"scaler/internal/testrig/seeded"
	. "scaler/queue/placement" //nolint:revive // every line here is about it
	"scaler/queue/sweep"
)

func anySize(t *rapid.T) sweep.Size {
	size := sweep.Size{CPUs: seeded.Pick(t, 1, 1, 2, 3, 8, 16), Mem: seeded.Pick[int64](t, 0, 1, 3, 10), GPUs: seeded.Pick(t, 0, 0, 0, 250, 500, 1000, 2000)}
	if name := seeded.Pick(t, "", "", "scratch", "licence"); name != "" {
		size.Resources = map[string]int{name: seeded.Int(t, 1, 3)}
	}
	return size
}

func anyWorld(t *rapid.T) (backlog Backlog, pilots []*Pilot) {
	backlog.Shared = map[string]int{"licence": seeded.Int(t, 0, 8)}
	for i := range seeded.Int(t, 1, 5) {
		pilots = append(pilots, &Pilot{
			ID: fmt.Sprint("p", i), Site: fmt.Sprint("n", i), Pool: 1 << seeded.Int(t, 0, 1), Life: time.Hour, Age: time.Duration(seeded.Int(t, 0, 59)) * time.Minute,
			Size: sweep.Size{CPUs: seeded.Pick(t, 4, 16), Mem: 16, GPUs: seeded.Pick(t, 0, 2000), Resources: map[string]int{"scratch": 4}},
		})
		backlog.Cores += pilots[i].Size.CPUs
	}
	for id := range seeded.Int(t, 1, 4) {
		demand := Demand{
			Sweep: id + 1, Priority: seeded.Int(t, 0, 1), MaxRunning: seeded.Pick(t, 0, 0, 3), Depth: seeded.Pick(t, 1, 10),
			Unfit: map[string]bool{seeded.Pick(t, "", "n0"): true},
		}
		for class := range seeded.Int(t, 1, 3) {
			demand.Kinds = append(demand.Kinds, Kind{
				ID: class, Class: class, Queued: seeded.Int(t, 1, 200), Size: anySize(t), Pools: PoolSet(seeded.Int(t, 1, 3)),
				Runtime: seeded.Pick(t, 0, time.Second, 30*time.Minute),
			})
		}
		backlog.Demands = append(backlog.Demands, demand)
	}
	return backlog, pilots
}

func TestPlacementNeverOverbooksAndLeavesNoRoomUnused(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		before, pilots := anyWorld(t)
		backlog := before.Clone()
		granted, slots, licences := map[[2]int]int{}, map[int]int{}, 0
		for _, grant := range backlog.Place(pilots) {
			granted[[2]int{grant.Sweep, grant.Kind}] += grant.Tasks
			d, p := &before.Demands[grant.Sweep-1], pilots[grant.Pilot[1]-'0']
			k := d.Kinds[grant.Kind]
			if k.Pools&p.Pool == 0 || d.Unfit[p.Site] || p.Age > 6*time.Minute && p.Age+k.Runtime > p.Life {
				t.Fatalf("%+v went to %+v", k, p)
			}
		}
		for _, p := range pilots {
			scratch := 0
			for _, lane := range p.Lanes {
				scratch, licences = scratch+lane.Slots*lane.Size.Resources["scratch"], licences+lane.Slots*lane.Size.Resources["licence"]
				if slots[lane.Sweep] += lane.Slots; lane.Tasks > lane.Slots*before.Demands[lane.Sweep-1].Depth || lane.Tasks < lane.Slots {
					t.Fatalf("a lane is %+v", lane)
				}
			}
			if !p.Size.Holds(p.Booked(), nil) || scratch > 4 || licences > before.Shared["licence"] {
				t.Fatalf("%+v is overbooked", p)
			}
			if backlog.Fill(p) {
				t.Fatalf("%+v had room left", p)
			}
		}
		for i, d := range before.Demands {
			for j, k := range d.Kinds {
				if left := backlog.Demands[i].Kinds[j].Queued; left < 0 || left+granted[[2]int{d.Sweep, k.ID}] != k.Queued {
					t.Fatalf("of %d tasks, %d are left after %v", k.Queued, left, granted)
				}
			}
			if d.MaxRunning > 0 && slots[d.Sweep] > d.MaxRunning {
				t.Fatalf("%d run, and %d may", slots[d.Sweep], d.MaxRunning)
			}
		}
	})
}

func TestPlacementIsRepeatable(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		backlog, pilots := anyWorld(t)
		again, twins := backlog.Clone(), slices.Clone(pilots)
		for i, p := range pilots {
			twins[i] = new(*p)
		}
		if first, second := backlog.Place(pilots), again.Place(twins); !reflect.DeepEqual(first, second) {
			t.Fatalf("%v, and then %v", first, second)
		}
	})
}

func demand(id, priority, queued int, size sweep.Size) Demand {
	return Demand{Sweep: id, Priority: priority, Depth: 1, Kinds: []Kind{{Queued: queued, Size: size, Pools: 1}}}
}

func node(id string, size sweep.Size, lanes ...Lane) *Pilot {
	return &Pilot{ID: id, Pool: 1, Size: size, Lanes: lanes}
}

func TestWhoGetsANode(t *testing.T) {
	one, large := sweep.Size{CPUs: 1}, sweep.Size{CPUs: 24, Mem: 16, GPUs: 2000}
	for name, c := range map[string]struct {
		demands []Demand
		cores   []int
	}{
		"equals share":                 {[]Demand{demand(1, 0, 99, one), demand(2, 0, 99, one), demand(3, 0, 99, one)}, []int{8, 8, 8}},
		"by cores, not tasks":          {[]Demand{demand(1, 0, 99, one), demand(2, 0, 99, sweep.Size{CPUs: 4})}, []int{12, 12}},
		"priority first":               {[]Demand{demand(1, 0, 99, one), demand(2, 1, 20, one)}, []int{4, 20}},
		"two of 10 never share 16":     {[]Demand{demand(1, 0, 2, sweep.Size{CPUs: 1, Mem: 10})}, []int{1}},
		"shares never straddle a GPU":  {[]Demand{demand(1, 0, 9, sweep.Size{CPUs: 1, GPUs: 600})}, []int{2}},
		"too large a task blocks none": {[]Demand{demand(1, 9, 1, sweep.Size{CPUs: 32}), demand(2, 0, 99, one)}, []int{0, 24}},
	} {
		backlog := Backlog{Demands: c.demands}
		backlog.Fill(node("p", large))
		for i, d := range backlog.Demands {
			if d.Cores != c.cores[i] {
				t.Errorf("%s: sweep %d has %d cores, not %d", name, d.Sweep, d.Cores, c.cores[i])
			}
		}
	}
}

func TestTheFullestPilotIsFilledFirst(t *testing.T) {
	one, size := sweep.Size{CPUs: 1}, sweep.Size{CPUs: 8}
	backlog := Backlog{Demands: []Demand{demand(1, 0, 3, one)}}
	grants := backlog.Place([]*Pilot{node("empty", size), node("busy", size, Lane{Sweep: 1, Size: one, Tasks: 4, Slots: 4})})
	if len(grants) != 1 || grants[0].Pilot != "busy" || grants[0].Slots != 7 {
		t.Errorf("got %+v", grants)
	}
}

// Small tasks end one at a time, and there are always more.
func TestALargeTaskNeitherStarvesNorBlocks(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		one, size := sweep.Size{CPUs: 1}, sweep.Size{CPUs: 8}
		backlog, pilots := Backlog{Demands: []Demand{demand(1, 0, 1e6, one)}}, []*Pilot{node("a", size), node("b", size)}
		backlog.Place(pilots)
		backlog.Demands = append(backlog.Demands, demand(2, 0, 1, sweep.Size{CPUs: seeded.Int(t, 2, 8)}))
		for ended := 0; backlog.Demands[1].Slots == 0; ended++ {
			backlog.Reserve(pilots)
			if lane := &pilots[ended%2].Lanes[0]; lane.Slots > 0 {
				lane.Slots, lane.Tasks = lane.Slots-1, lane.Tasks-1
				backlog.Demands[0].Slots--
				backlog.Demands[0].Cores--
			}
			if backlog.Place(pilots); ended > 16 || backlog.Demands[0].Slots < 8 {
				t.Fatalf("after %d tasks: %+v", ended, backlog.Demands)
			}
		}
	})
}
