package state

import (
	"math"
	"slices"
	"time"

	"scaler/queue/ledger"
	"scaler/queue/wire"
)

const (
	// recentJobs is how many of a pool's latest jobs its estimates come from.
	recentJobs = 15
	// peakHalfLife is how fast a pool forgets its largest load.
	peakHalfLife = 24 * time.Hour
)

// poolHistory is what a pool's jobs have shown. It is folded from the ledger, and so outlives a server.
type poolHistory struct {
	waits, boots recent
	sharing      wire.Sharing
	lastJoined   time.Time

	cores  int // that tasks have booked
	peak   float64
	peakAt time.Time
}

type recent []time.Duration

func (r *recent) add(d time.Duration) { *r = append((*r)[max(0, len(*r)+1-recentJobs):], d) }

func (r recent) leastAndMedian() (least, median time.Duration) {
	if len(r) == 0 {
		return 0, 0
	}
	sorted := slices.Sorted(slices.Values(r))
	return sorted[0], sorted[len(r)/2]
}

func (s *State) historyOf(pool string) *poolHistory {
	if s.histories[pool] == nil {
		s.histories[pool] = new(poolHistory)
	}
	return s.histories[pool]
}

func (h *poolHistory) peakAsOf(now time.Time) float64 {
	return h.peak * math.Exp2(-float64(now.Sub(h.peakAt))/float64(peakHalfLife))
}

func (h *poolHistory) book(cores int, at time.Time) {
	if h.cores += cores; cores > 0 && float64(h.cores) > h.peakAsOf(at) {
		h.peak, h.peakAt = float64(h.cores), at
	}
}

// observe learns from a job that is pending no more.
func (h *poolHistory) observe(r *ledger.Pilot, at time.Time) {
	if r.Joined.IsZero() {
		// It would have waited longer still. Jobs that are withdrawn early say nothing.
		if _, usual := h.waits.leastAndMedian(); at.Sub(r.Requested) > max(2*usual, time.Minute) {
			h.waits.add(at.Sub(r.Requested))
		}
		return
	}
	h.waits.add(max(0, r.Started.Sub(r.Requested)))
	h.boots.add(r.Joined.Sub(r.Started))
	switch h.lastJoined = at; {
	case !r.Part:
	case r.Size.CPUs > wire.MaxRounding*r.Asked.CPUs:
		h.sharing = wire.WholeNodes
	case h.sharing == wire.Untried:
		h.sharing = wire.SharedNodes
	}
}

func (h *poolHistory) estimates(now time.Time) (e wire.Estimates) {
	e.LeastWait, e.Wait = h.waits.leastAndMedian()
	_, e.Boot = h.boots.leastAndMedian()
	e.Jobs, e.Sharing, e.LastJoined, e.Peak = len(h.waits), h.sharing, h.lastJoined, int(h.peakAsOf(now))
	return e
}

// lulls are the times from a pilot's running dry until the next submission.
type lulls struct {
	gaps  recent
	began time.Time
}

func (l *lulls) end(at time.Time) {
	if !l.began.IsZero() {
		l.gaps.add(at.Sub(l.began))
		l.began = time.Time{}
	}
}

// coreHours is what a job that is gone has cost, at most.
func coreHours(r *ledger.Pilot, gone time.Time) float64 {
	if r.JobName == "" || r.Started.IsZero() {
		return 0
	}
	held := gone.Sub(r.Started)
	if r.Walltime > 0 {
		held = min(held, r.Walltime)
	}
	return float64(r.Size.CPUs) * max(0, held.Hours())
}

// Spent is the core-hours of all jobs that have ended.
func (s *State) Spent() float64 { return s.spent }
