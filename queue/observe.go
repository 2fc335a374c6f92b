package queue

import (
	"context"
	"time"

	"scaler/queue/sweep"
	"scaler/queue/wire"
)

func (q *Queue) observe() {
	now, active := time.Now(), q.state.Active()
	if q.timeline.Pace(now, active); q.timeline.Due(now) {
		q.timeline.Observe(now, active, q.state.PilotLoads())
	}
}

// Note adds one of the autoscaler's decisions to the timeline.
func (q *Queue) Note(decision wire.Decision) { q.post(func() { q.timeline.Note(decision) }) }

func (q *Queue) status(wire.None) (wire.Status, error) {
	status, now := q.state.Status(), time.Now()
	for i, s := range status.Sweeps {
		status.Sweeps[i].Rate = q.timeline.Rate(now, s)
	}
	status.Server = q.server
	return status, nil
}

func (q *Queue) progress(sweep int) (wire.Progress, error) {
	progress, err := q.state.Progress(sweep)
	progress.Server, progress.Rate = q.server, q.timeline.Rate(time.Now(), progress.Sweep)
	return progress, err
}

func (q *Queue) describe(idOrName string) (wire.Description, error) {
	d, err := q.state.Describe(idOrName)
	d.Rate = q.timeline.Rate(time.Now(), d.Sweep)
	return d, err
}

// Launch reads a sweep's launch.
func (q *Queue) Launch(ctx context.Context, seq uint64) (*sweep.Launch, error) {
	return q.courier.reader.Launch(ctx, seq)
}
