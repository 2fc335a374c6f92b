package state

import (
	"math"
	"time"
)

// moments summarises a series, by Welford's running mean and sum of squared deviations.
type moments struct{ count, mean, squares, most float64 }

func (m *moments) add(value float64) {
	m.count++
	delta := value - m.mean
	m.mean += delta / m.count
	m.squares += delta * (value - m.mean)
	m.most = max(m.most, value)
}

// high is a value that most stay under, or zero if none is known.
func (m *moments) high() float64 {
	if m.count == 0 {
		return 0
	}
	return m.mean + math.Sqrt(m.squares/m.count)
}

// runtimes summarises how long a sweep's successful tasks took. Failures are left out: they are
// often instant, and would make long tasks look short.
type runtimes struct {
	moments
	recent time.Duration
}

func (r *runtimes) add(runtime time.Duration) {
	r.moments.add(float64(runtime))
	r.recent += (runtime - r.recent) / time.Duration(min(r.count, 16))
}

// ages sums when the tasks that pilots hold were given to them, in seconds since the sweep's submission.
type ages struct{ count, sum float64 }

func (sw *sweepState) countHeld(lease *leaseState, n int) {
	if sw.held.count += float64(n); sw.held.count == 0 {
		sw.held.sum = 0
	} else {
		sw.held.sum += float64(n) * lease.granted.Sub(sw.submitted).Seconds()
	}
}

// meanAge is how long the running tasks have run so far.
func (sw *sweepState) meanAge(now time.Time) time.Duration {
	if sw.held.count == 0 {
		return 0
	}
	return now.Sub(sw.submitted) - time.Duration(sw.held.sum/sw.held.count*float64(time.Second))
}

// meanRuntime is zero until a task has succeeded. Short tasks end first, so those that still run count too.
func (sw *sweepState) meanRuntime(now time.Time) time.Duration {
	if sw.runtimes.count == 0 {
		return 0
	}
	return max(time.Duration(sw.runtimes.mean), sw.runtimes.recent, sw.meanAge(now))
}

const (
	// With this many successes, no task is expected to take over safetyFactor times as long as any so far.
	enoughRuntimes = 30
	safetyFactor   = 4
)

// bound is a time that a task with that limit, which may be zero, is safe within. Zero: there is none.
func (sw *sweepState) bound(limit time.Duration, now time.Time) time.Duration {
	switch {
	case sw.terms.Limits.Checkpoint.Ahead > 0:
		return 0
	case limit > 0:
		return limit
	case sw.runtimes.count < enoughRuntimes || sw.spec.Owner != "" || sw.terms.Limits.Reruns == 0: // an Executor's next call may be any function
		return 0
	}
	return safetyFactor * max(time.Duration(sw.runtimes.most), sw.meanAge(now), 1)
}
