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
