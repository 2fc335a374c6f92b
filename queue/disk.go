package queue

import (
	"context"
	"time"
)

// measureEvery is how often the state directory is measured. In between, the state adds up the
// output and rows that it accepts, which is all that can grow quickly.
const measureEvery = 5 * time.Second

type meter struct {
	last time.Time
	busy bool
	// round numbers the measurements, as only the latest may correct the figure.
	round int
}

func (q *Queue) diskUsed(ctx context.Context) (int64, error) {
	size, err := q.store.Size(ctx)
	return size + q.options.OtherFiles(), err
}

func (q *Queue) measureIfDue() {
	if !q.meter.busy && time.Since(q.meter.last) >= measureEvery {
		q.measure()
	}
}

// measure corrects the state's figure, once all that it has counted so far is on disk.
func (q *Queue) measure() {
	counted := q.state.Disk().Used
	q.meter.busy = true
	q.meter.round++
	round := q.meter.round
	q.afterCommit(func(ctx context.Context) {
		used, err := q.diskUsed(ctx)
		if err != nil {
			q.options.Log.Warn("cannot measure the state directory", "error", err)
			used = counted
		}
		go q.post(func() {
			if round == q.meter.round {
				q.state.Disk().Used += used - counted
				q.meter.last, q.meter.busy = time.Now(), false
				q.notify()
			}
		})
	})
}
