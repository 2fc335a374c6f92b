package simulate

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"scaler/autoscaler"
	"scaler/queue/ledger"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

// pilot is a job, and the pilot in it.
type pilot struct {
	id       string
	size     sweep.Size
	started  time.Time
	draining bool
	lanes    map[string]*lane
	running  map[*attempt]bool
}

type lane struct {
	slots, running int
	waiting        []*attempt
}

type attempt struct {
	*wire.Lease
	position int
	started  time.Time
}

func (r *replay) act(action autoscaler.Action) {
	job := action.Apply(r.state, "job-")
	if action.Verb == autoscaler.Withdraw {
		r.end(r.pilots[action.Pilot])
	}
	if job == nil {
		return
	}
	wait := r.Waits[r.result.Jobs%len(r.Waits)]
	r.result.Jobs++
	for _, record := range job {
		p := &pilot{id: record.ID, size: record.Size, started: r.now.Add(wait), lanes: map[string]*lane{}, running: map[*attempt]bool{}}
		if r.Exclusive {
			p.size = r.Policy.Pools[slices.IndexFunc(r.Policy.Pools, func(pool autoscaler.Pool) bool { return pool.Name == record.Pool })].Size
		}
		r.pilots[p.id] = p
		r.state.SetJobID(p.id, p.id)
		r.while(p, p.started.Add(r.Boot), func() { r.join(p, record) })
	}
}

// while adds an event that lapses if the pilot is gone by then.
func (r *replay) while(p *pilot, at time.Time, do func()) {
	r.events.add(at, func() {
		if r.pilots[p.id] != nil {
			do()
		}
	})
}

func (r *replay) join(p *pilot, record ledger.Pilot) {
	request := wire.JoinRequest{Pilot: p.id, Session: wire.Session(p.id), Node: p.id, Size: p.size, Boot: r.Boot}
	if record.Walltime > 0 {
		request.Life = max(1, sweep.Life(record.Walltime-r.Boot))
		r.while(p, r.now.Add(request.Life), func() { r.expire(p) })
	}
	_, err := r.state.Join(request)
	r.err = cmp.Or(r.err, err)
}

// dispatch has the pilots obey all that the queue orders.
func (r *replay) dispatch() {
	for r.state.Dispatch(); r.state.Decided(); r.state.Dispatch() {
		for _, delivery := range r.state.Take().Deliveries {
			switch p, order := r.pilots[string(delivery.Session)], delivery.Order; {
			case p == nil:
			case order.Lease != nil:
				r.accept(p, order.Lease)
			case order.Drain:
				p.draining = true
				r.leaveIfDrained(p)
			}
		}
	}
}

func (r *replay) accept(p *pilot, lease *wire.Lease) {
	key := fmt.Sprint(lease.Sweep, lease.Booked.Mem)
	if p.lanes[key] == nil {
		p.lanes[key] = new(lane)
	}
	l := p.lanes[key]
	l.slots = lease.Slots
	for _, task := range lease.Tasks {
		l.waiting = append(l.waiting, &attempt{Lease: lease, position: task.Position})
	}
	r.start(p, l)
}

func (r *replay) start(p *pilot, l *lane) {
	for ; l.running < l.slots && len(l.waiting) > 0; l.running, l.waiting = l.running+1, l.waiting[1:] {
		a := l.waiting[0]
		sw := r.sweeps[a.Sweep]
		a.started, p.running[a] = r.now, true
		r.while(p, r.now.Add(sw.runtimes[a.position]), func() {
			r.report(p, a, sweep.Succeeded)
			r.used += float64(a.Booked.CPUs) * sw.runtimes[a.position].Hours()
			r.result.Unfinished, sw.burst.last, l.running = r.result.Unfinished-1, r.now, l.running-1
			r.start(p, l)
			r.leaveIfDrained(p)
		})
	}
}

func (r *replay) report(p *pilot, a *attempt, ending sweep.Ending) {
	delete(p.running, a)
	result := sweep.Result{Task: a.position, Ending: ending, Runtime: r.now.Sub(a.started)}
	r.err = cmp.Or(r.err, r.state.Report(&wire.Report{Pilot: p.id, Leases: []*wire.LeaseReport{{Lease: a.ID, Results: []sweep.Result{result}}}}))
}

func (r *replay) expire(p *pilot) {
	for _, a := range slices.SortedFunc(maps.Keys(p.running), func(a, b *attempt) int { return cmp.Or(a.ID-b.ID, a.position-b.position) }) {
		r.report(p, a, sweep.OutOfTime)
	}
	p.draining = true
	r.leaveIfDrained(p)
}

func (r *replay) leaveIfDrained(p *pilot) {
	if p.draining && len(p.running) == 0 {
		r.err = cmp.Or(r.err, r.state.Report(&wire.Report{Pilot: p.id, Leaving: true}))
		r.end(p)
	}
}

func (r *replay) end(p *pilot) {
	r.result.Held += float64(p.size.CPUs) * max(0, r.now.Sub(p.started).Hours())
	r.state.Forget(p.id, slices.MinFunc([]time.Time{p.started, r.now}, time.Time.Compare))
	delete(r.pilots, p.id)
}
