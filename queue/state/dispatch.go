package state

import (
	"maps"
	"slices"
	"time"

	"scaler/queue/ledger"
	"scaler/queue/placement"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

const (
	// A pilot may stock leastStock of work for each slot or, on a slow disk, enough for syncsInStock syncs.
	leastStock   = 50 * time.Millisecond
	syncsInStock = 12
	mostStock    = 2 * time.Second
	// A task that has waited for patienceInStocks times as long is handed back.
	patienceInStocks = 5
	maxDepth         = 1000
	// mostInStock is for all pilots together, as the server holds each such task several times over.
	mostInStock = 200_000
	// leaseBytes bounds the size of a lease's message, at taskBytes plus its row for each task.
	leaseBytes = 1 << 20
	taskBytes  = 64
)

// agenda is the pilots that dispatch must look at: as a rule, only those whose tasks have ended.
type agenda struct {
	pilots   []*pilotState
	everyone bool
	ticks    int
	cores    int // of all running pilots, when everyone was last looked at
	// kinds is reused, as a sweep can have thousands.
	kinds []placement.Kind
}

func (a *agenda) add(pilot *pilotState) {
	if !pilot.due {
		pilot.due, a.pilots = true, append(a.pilots, pilot)
	}
}

// Dispatch leases queued tasks to the pilots that have room for them.
func (s *State) Dispatch() {
	pilots, everyone := s.agenda.pilots, s.agenda.everyone
	s.agenda.pilots, s.agenda.everyone = nil, false
	for _, pilot := range pilots {
		pilot.due = false
	}
	if everyone {
		pilots = s.pilotsInOrder()
	}
	if len(pilots) == 0 {
		return
	}
	backlog := s.backlog(&s.agenda.kinds)
	if len(backlog.Demands) == 0 { // whatever queues a task puts everyone on the agenda again
		for _, pilot := range pilots {
			pilot.hold = placement.Hold{}
		}
		return
	}
	pilots = slices.DeleteFunc(pilots, func(pilot *pilotState) bool {
		return pilot.Phase != ledger.Running || pilot.session == "" || s.isBad(pilot.Site())
	})
	places, cores := make([]*placement.Pilot, len(pilots)), 0
	for i, pilot := range pilots {
		places[i], cores = new(s.place(pilot)), cores+pilot.Size.CPUs
	}
	if everyone {
		s.agenda.cores = cores
	}
	backlog.Cores = s.agenda.cores
	backlog.SaveShared()
	for _, grant := range backlog.Place(places) {
		s.grant(grant)
	}
	if everyone {
		backlog.Reserve(places)
	}
	for i, pilot := range pilots {
		pilot.hold = places[i].Hold
	}
}

func (s *State) grant(grant placement.Grant) {
	sw := s.sweeps[grant.Sweep]
	for q := sw.queue(grant.Kind); grant.Tasks > 0; {
		n := min(grant.Tasks, max(1, leaseBytes/(taskBytes+sw.widest)))
		grant.Tasks -= n
		s.write(ledger.Record{Lease: &ledger.Lease{
			ID: s.lastLease + 1, Pilot: grant.Pilot, Sweep: sw.id, Tasks: q.first(n), Slots: grant.Slots, Class: q.class, Booked: grant.Size,
		}})
		s.deliver(s.leases[s.lastLease])
	}
}

func (s *State) deliver(lease *leaseState) {
	sw := lease.sweep
	order := &wire.Lease{
		ID: lease.id, Sweep: sw.id, Launch: sw.launch, Limits: sw.terms.Limits,
		Class: lease.class, Booked: lease.booked, Slots: lease.lane().Slots, Patience: patienceInStocks * s.stockTime(),
		Tasks: make([]wire.Task, 0, lease.open),
	}
	order.Limits.Needs = lease.needs
	for held := range lease.holding {
		if !held.void {
			order.Tasks = append(order.Tasks, wire.Task{
				Position: held.position, Index: sw.rows.Index(held.position), Attempt: held.attempt, Ran: sw.history(held.position).ran,
			})
		}
	}
	if len(order.Tasks) > 0 {
		s.order(lease.pilot, wire.Order{Lease: order}, sw.rows)
	}
}

// backlog lists the work that may be started now. Its kinds lie in the buffer.
func (s *State) backlog(buffer *[]placement.Kind) (backlog placement.Backlog) {
	if s.disk.Tight() || s.closing {
		return backlog
	}
	backlog.Shared = maps.Clone(s.cluster.Shared)
	for name := range backlog.Shared {
		backlog.Shared[name] -= s.booked[name]
	}
	kinds := (*buffer)[:0]
	for _, sw := range inOrder(s.active) {
		if sw.tasks.counts[sweep.Queued] == 0 || sw.heldBy() != nil || s.isOrphan(sw) {
			continue
		}
		demand := placement.Demand{
			Sweep: sw.id, Priority: sw.terms.Limits.Priority, Slots: sw.slots, Cores: sw.cores, MaxRunning: sw.terms.Limits.MaxRunning,
			Depth: s.depth(sw), Mean: sw.meanRuntime(s.now), Once: sw.terms.Limits.Reruns == 0, Closed: s.closedPools(sw),
			Unfit: keysWhere(sw.unfit, func(string) bool { return true }), Suspects: keysWhere(sw.accused, sw.quarantines),
		}
		var later time.Duration // what its followers need of the same pilot
		var partner sweep.Size
		for follower := range sw.followers {
			most := follower.largest()
			partner, later = partner.Envelope(most.Size), later+follower.likelyRuntime(most.Time)
			demand.Partner, demand.Depth = &partner, 1
		}
		first, usual, usualBound := len(kinds), sw.likelyRuntime(0), sw.bound(0, s.now)
		if !sw.terms.Limits.Checkpoint.Continues() {
			demand.Least = sw.meanAge(s.now)
		}
		for q := range sw.waiting {
			runtime, bound := max(usual, q.runtime), usualBound
			if limit := sw.needs[q.class].Time; limit > 0 {
				runtime, bound = sw.likelyRuntime(limit), sw.bound(limit, s.now)
			}
			if demand.Partner != nil || q.runtime > 0 { // one that was cut off has shown the bound to be wrong
				bound = 0
			}
			s.route(sw, q)
			kinds = append(kinds, placement.Kind{
				ID: q.id, Class: q.class, Queued: q.count, Size: q.booked, Runtime: runtime + later, Bound: bound,
				Pools: q.pools, Avoid: q.avoid, Served: sw.classSlots[q.class] > 0,
			})
			if q.home != nil {
				kinds[len(kinds)-1].Home = q.home.ID
			}
		}
		demand.Kinds = slices.Clip(kinds[first:])
		backlog.Demands = append(backlog.Demands, demand)
	}
	*buffer = kinds
	return backlog
}

// heldBy returns the sweep whose hold keeps this one's tasks from starting: itself, or a follower,
// for which a pilot would have to be kept.
func (sw *sweepState) heldBy() *sweepState {
	if sw.hold.Hold != sweep.Released {
		return sw
	}
	for follower := range sw.followers {
		if follower.hold.Hold != sweep.Released {
			return follower
		}
	}
	return nil
}

func keysWhere[V any](values map[string]V, match func(V) bool) (keys map[string]bool) {
	for key, value := range values {
		if keys == nil {
			keys = map[string]bool{}
		}
		if match(value) {
			keys[key] = true
		}
	}
	return keys
}

// likelyRuntime is how much of a pilot's life a task with that limit, which may be zero, should have.
func (sw *sweepState) likelyRuntime(limit time.Duration) time.Duration {
	if limit == 0 {
		limit = time.Duration(sw.runtimes.high())
	}
	if checkpoint := sw.terms.Limits.Checkpoint; checkpoint.Continues() {
		return 2 * checkpoint.Ahead // it gets something done before it is warned
	}
	return limit
}

// NoteSync takes in how long a message took to reach the disk. A slow one counts for little: a busy
// server is slow too, and more stock would only make it busier.
func (s *State) NoteSync(took time.Duration) {
	s.syncTime = min(took, s.syncTime+(min(took, mostStock)-s.syncTime)/8)
}

func (s *State) stockTime() time.Duration {
	return min(max(leastStock, syncsInStock*s.syncTime), mostStock)
}

// depth is how many tasks a pilot may hold for each slot. Tasks that must run at most once never
// wait on a pilot: if it were lost, nobody could tell that they had not started.
func (s *State) depth(sw *sweepState) int {
	if sw.runtimes.count == 0 || sw.terms.Limits.Reruns == 0 || s.sharesResources(sw) {
		return 1
	}
	return int(min(maxDepth, time.Duration(2+mostInStock/max(1, s.agenda.cores)), 1+s.stockTime()/max(sw.runtimes.recent, time.Microsecond)))
}

func (s *State) sharesResources(sw *sweepState) bool {
	for name := range s.cluster.Shared {
		if sw.needs[0].Size.Resources[name] > 0 {
			return true
		}
	}
	return false
}

func (s *State) place(p *pilotState) placement.Pilot {
	place := placement.Pilot{
		ID: p.ID, Site: p.Site(), Pool: s.cluster.bit(p.Pool), Size: p.Size, Lanes: slices.Clone(p.lanes),
		Life: p.Life, Short: p.Cut == ledger.ToWork, Crowded: p.crowded, Hold: p.hold,
	}
	if p.Joined.IsZero() {
		place.Life = p.Walltime
	} else {
		place.Age = s.now.Sub(p.Joined)
	}
	for follower := range p.followers {
		if follower.sweep.hold.Hold == sweep.Released {
			place.Followers++
		}
	}
	if p.hold != (placement.Hold{}) { // nothing else asks for ages
		for _, lease := range p.leases {
			lane := placement.LaneFor(&place.Lanes, lease.sweep.id, lease.class, lease.booked)
			lane.Age = max(lane.Age, s.now.Sub(lease.granted))
		}
	}
	return place
}
