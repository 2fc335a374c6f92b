package state

import (
	"math"
	"time"
)

// runtimes summarises how long a sweep's successful tasks took. Failures are left out: they are
// often instant, and would make long tasks look short.
type runtimes struct {
	count         float64
	mean, squares float64 // Welford's running mean and sum of squared deviations
	recent        time.Duration
}

func (r *runtimes) add(runtime time.Duration) {
	r.count++
	delta := float64(runtime) - r.mean
	r.mean += delta / r.count
	r.squares += delta * (float64(runtime) - r.mean)
	r.recent += (runtime - r.recent) / time.Duration(min(r.count, 16))
}

// high is a runtime that most tasks stay under, or zero if none is known.
func (r *runtimes) high() time.Duration {
	if r.count == 0 {
		return 0
	}
	return time.Duration(r.mean + math.Sqrt(r.squares/r.count))
}
