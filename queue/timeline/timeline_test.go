package timeline

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"scaler/queue/ledger"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

func TestAWeekStaysSmallAndKeepsItsPeaks(t *testing.T) {
	line, start := New(), time.Unix(1e9, 0)
	for second := range 8 * 24 * 3600 {
		s, p := wire.Sweep{}, wire.Pilot{Pilot: ledger.Pilot{ID: fmt.Sprint("p", second/1000), Phase: ledger.Running, Size: sweep.Size{CPUs: 4}}}
		if p.Booked.CPUs = second % 5; second == 5*24*3600+7 {
			s.Tasks[sweep.Queued] = 99
		}
		line.Observe(start.Add(time.Duration(second)*time.Second), []wire.Sweep{s}, []wire.Pilot{p})
	}
	for span, every := range map[time.Duration]int64{10 * time.Minute: 1, time.Hour: 36, 7 * 24 * time.Hour: 1008} {
		view := line.View(span)
		hasPeak := slices.ContainsFunc(view.Samples, func(s wire.Sample) bool { return s.Queued == 99 })
		if view.Samples[1].At-view.Samples[0].At != every || len(view.Samples) > samplesKept || hasPeak != (every == 1008) ||
			len(view.Tracks) > tracksShown || len(view.Tracks[0].Steps) > stepsKept {
			t.Errorf("%s has %d samples from %+v, and %d tracks", span, len(view.Samples), view.Samples[:2], len(view.Tracks))
		}
	}
}

func TestTheRateLeavesOutTheWaitForPilots(t *testing.T) {
	line, now, s := New(), time.Unix(1e9, 0), wire.Sweep{ID: 1}
	s.Tasks[sweep.Queued] = 1000
	for second := range 110 {
		if now, s.Busy = now.Add(time.Second), second >= 100; s.Busy {
			s.Tasks[sweep.Queued], s.Tasks[sweep.Done] = s.Tasks[sweep.Queued]-5, s.Tasks[sweep.Done]+5
		}
		line.Pace(now, []wire.Sweep{s})
	}
	if s.Rate = line.Rate(now, s); s.Rate != 5 || s.Left() != 190*time.Second {
		t.Errorf("%g a second, and %s left", s.Rate, s.Left())
	}
}
