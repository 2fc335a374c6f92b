package pilot

import (
	"sync"
	"time"

	"scaler/queue/sweep"
	"scaler/queue/wire"
)

const (
	// reportDelay lets the results of quick tasks share a report while more work waits anyway.
	reportDelay = 30 * time.Millisecond
	reportBytes = 1 << 20
	// Beyond outboxBytes, tasks that print have to wait.
	outboxBytes = 4 << 20
	// entryBytes is about what a result or a chunk's header takes.
	entryBytes = 48
)

// parcel is a report, with the leases to acknowledge once the server has it on disk.
type parcel struct {
	wire.Report
	acks    []int
	size    int
	byLease map[int]*wire.LeaseReport
}

// outbox queues what the server must hear, in the order in which it happened.
type outbox struct {
	// due signals that a parcel should be taken.
	due chan struct{}

	mu      sync.Mutex
	room    *sync.Cond
	parcels []*parcel
	size    int
	timer   *time.Timer
	crowded bool
}

func newOutbox() *outbox {
	o := &outbox{due: make(chan struct{}, 1)}
	o.room = sync.NewCond(&o.mu)
	return o
}

func (o *outbox) add(size int, urgent bool, edit func(*parcel)) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.parcels) == 0 || o.parcels[len(o.parcels)-1].size >= reportBytes {
		o.parcels = append(o.parcels, &parcel{byLease: map[int]*wire.LeaseReport{}})
	}
	last := o.parcels[len(o.parcels)-1]
	edit(last)
	last.Crowded = o.crowded
	last.size += size
	o.size += size
	if urgent || last.size >= reportBytes {
		nudge(o.due)
	} else if o.timer == nil {
		o.timer = time.AfterFunc(reportDelay, func() { nudge(o.due) })
	}
}

func (p *parcel) lease(id int) *wire.LeaseReport {
	if p.byLease[id] == nil {
		p.byLease[id] = &wire.LeaseReport{Lease: id}
		p.Leases = append(p.Leases, p.byLease[id])
	}
	return p.byLease[id]
}

func (o *outbox) addOutput(lease int, chunk wire.Chunk) {
	o.add(entryBytes+len(chunk.Stdout)+len(chunk.Stderr), false, func(p *parcel) {
		p.lease(lease).Output = append(p.lease(lease).Output, chunk)
	})
}

func (o *outbox) addResult(lease int, result sweep.Result, urgent bool) {
	o.add(entryBytes+len(result.Reason)+len(result.Value), urgent, func(p *parcel) {
		p.lease(lease).Results = append(p.lease(lease).Results, result)
	})
}

func (o *outbox) addReturn(lease, position int) {
	o.add(entryBytes, true, func(p *parcel) { p.lease(lease).Returned = append(p.lease(lease).Returned, position) })
}

func (o *outbox) addUnfit(lease, position int, reason string) {
	o.add(entryBytes+len(reason), true, func(p *parcel) {
		part := p.lease(lease)
		part.Returned, part.Unfit = append(part.Returned, position), reason
	})
}

// setCrowded changes what every report says from now on, and sends one.
func (o *outbox) setCrowded(crowded bool) { o.add(0, true, func(*parcel) { o.crowded = crowded }) }

func (o *outbox) addAck(lease int) {
	o.add(0, false, func(p *parcel) { p.acks = append(p.acks, lease) })
}

func (o *outbox) addDraining() { o.add(0, true, func(p *parcel) { p.Draining = true }) }
func (o *outbox) addLeaving()  { o.add(0, true, func(p *parcel) { p.Leaving = true }) }

// take removes the oldest parcel, if there is one.
func (o *outbox) take() *parcel {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.timer != nil {
		o.timer.Stop()
		o.timer = nil
	}
	if len(o.parcels) == 0 {
		return nil
	}
	oldest := o.parcels[0]
	o.parcels[0] = nil
	o.parcels = o.parcels[1:]
	o.size -= oldest.size
	o.room.Broadcast()
	if len(o.parcels) > 0 {
		nudge(o.due)
	}
	return oldest
}

func (o *outbox) waitForRoom() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for o.size >= outboxBytes {
		o.room.Wait()
	}
}

// nudge wakes the receiver of a channel with room for one signal.
func nudge(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}
