// Package timeline remembers what a server has seen, for live views. It is bounded, and not stored.
package timeline

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"scaler/queue/ledger"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

const (
	samplesKept   = 600
	decisionsKept = 300
	stepsKept     = 200
	// tracksKept is of pilots that have gone, and tracksShown of all.
	tracksKept, tracksShown = 100, 40
)

// Timeline belongs to one goroutine.
type Timeline struct {
	// tiers reach back ten minutes, six hours and a week.
	tiers     [3]tier
	decisions []wire.Decision
	live      map[string]*wire.Track
	gone      []*wire.Track
	paces     map[int]*pace
	last      int64
}

type tier struct {
	every   int64
	samples []wire.Sample
}

// New returns an empty timeline.
func New() *Timeline { return &Timeline{tiers: [3]tier{{every: 1}, {every: 36}, {every: 1008}}} }

// keep appends to a list, of which only the last n are wanted.
func keep[T any](list []T, n int, value T) []T { return append(list[max(0, len(list)+1-n):], value) }

// Due reports whether it is time for Observe.
func (t *Timeline) Due(now time.Time) bool { return now.Unix() != t.last }

// Observe takes in the unfinished sweeps and the pilots.
func (t *Timeline) Observe(now time.Time, sweeps []wire.Sweep, pilots []wire.Pilot) {
	t.last = now.Unix()
	sample := wire.Sample{At: t.last}
	for _, s := range sweeps {
		sample.Queued, sample.Running = sample.Queued+s.Tasks[sweep.Queued], sample.Running+s.Tasks[sweep.Running]
	}
	left := t.live
	t.live = make(map[string]*wire.Track, len(pilots))
	for _, p := range pilots {
		load := wire.LoadPending
		switch {
		case p.Phase == ledger.Pending:
			sample.Pending++
		case p.Phase.Joined():
			sample.Pilots, sample.Cores, sample.Booked = sample.Pilots+1, sample.Cores+p.Size.CPUs, sample.Booked+p.Booked.CPUs
			load = (4*p.Booked.CPUs + p.Size.CPUs - 1) / p.Size.CPUs
		default:
			continue
		}
		track := left[p.ID]
		if delete(left, p.ID); track == nil {
			track = &wire.Track{ID: p.ID, Pool: p.Pool}
		}
		t.live[p.ID], track.Node = track, p.Node
		t.step(track, load)
	}
	for _, track := range left {
		t.step(track, wire.LoadGone)
		t.gone = keep(t.gone, tracksKept, track)
	}
	for i := range t.tiers {
		t.tiers[i].add(sample)
	}
}

func (t *Timeline) step(track *wire.Track, load int) {
	if n := len(track.Steps); n > 0 && track.Steps[n-1][1] == int64(load) {
		return
	} else if n == stepsKept { // the older half loses detail
		for i := range stepsKept / 4 {
			track.Steps = slices.Delete(track.Steps, i+1, i+2)
		}
	}
	track.Steps = append(track.Steps, [2]int64{t.last, int64(load)})
}

func (t *tier) add(s wire.Sample) {
	if n := len(t.samples); n > 0 && s.At < t.samples[n-1].At+t.every {
		last := &t.samples[n-1]
		last.Queued, last.Running, last.Pending = max(last.Queued, s.Queued), max(last.Running, s.Running), max(last.Pending, s.Pending)
		last.Pilots, last.Cores, last.Booked = max(last.Pilots, s.Pilots), max(last.Cores, s.Cores), max(last.Booked, s.Booked)
		return
	}
	t.samples = keep(t.samples, samplesKept, s)
}

// Note takes in a decision. Those of one kind that follow each other closely become one.
func (t *Timeline) Note(d wire.Decision) {
	for i := len(t.decisions) - 1; i >= 0 && d.At-t.decisions[i].At <= 1; i-- {
		if earlier := &t.decisions[i]; earlier.Pool == d.Pool && earlier.Verb == d.Verb {
			earlier.Pilots += d.Pilots
			return
		}
	}
	t.decisions = keep(t.decisions, decisionsKept, d)
}

// View returns a copy of the last stretch of that length, in as much detail as there is.
func (t *Timeline) View(span time.Duration) (view wire.Timeline) {
	from, finest := t.last-int64(span.Seconds()), 0
	for finest < len(t.tiers)-1 && len(t.tiers[finest].samples) == samplesKept && t.tiers[finest].samples[0].At > from+t.tiers[finest].every {
		finest++
	}
	view.Samples = slices.DeleteFunc(slices.Clone(t.tiers[finest].samples), func(s wire.Sample) bool { return s.At < from })
	view.Decisions = slices.DeleteFunc(slices.Clone(t.decisions), func(d wire.Decision) bool { return d.At < from })
	byAge := func(a, b *wire.Track) int { return cmp.Or(len(a.ID)-len(b.ID), cmp.Compare(a.ID, b.ID)) }
	tracks := slices.DeleteFunc(slices.Clone(t.gone), func(track *wire.Track) bool { return track.Steps[len(track.Steps)-1][0] < from })
	tracks = append(tracks, slices.SortedFunc(maps.Values(t.live), func(a, b *wire.Track) int { // pending ones are left out before those that run
		return cmp.Or(min(len(a.Node), 1)-min(len(b.Node), 1), byAge(a, b))
	})...)
	view.Pilots, tracks = len(tracks), tracks[max(0, len(tracks)-tracksShown):]
	for _, track := range slices.SortedFunc(slices.Values(tracks), byAge) {
		view.Tracks = append(view.Tracks, wire.Track{ID: track.ID, Pool: track.Pool, Node: track.Node, Steps: slices.Clone(track.Steps)})
	}
	return view
}
