package queue

import (
	"context"
	"errors"
	"slices"
	"time"

	"scaler/queue/wire"
)

// SetServer says who answers.
func (q *Queue) SetServer(server wire.Server) error { return q.do(func() { q.server = server }) }

// ServeClients starts answering clients.
func (q *Queue) ServeClients() error {
	s := q.state
	return errors.Join(
		serve(q, wire.Upload, s.Upload),
		serve(q, wire.Submit, s.Submit),
		serve(q, wire.Append, s.Append),
		serve(q, wire.Own, s.Own),
		serve(q, wire.Disown, func(key string) (wire.None, error) {
			defer q.measure()
			return s.Disown(key)
		}),
		serve(q, wire.Peek, q.progress),
		serve(q, wire.Describe, q.describe),
		serve(q, wire.ListTasks, s.Tasks),
		serve(q, wire.Cancel, s.Cancel),
		serve(q, wire.Retry, s.Retry),
		serve(q, wire.Pause, s.Pause),
		serve(q, wire.PausePool, s.PausePoolByName),
		serve(q, wire.Remove, func(request wire.RemoveRequest) (wire.None, error) {
			defer q.measure()
			return s.Remove(request)
		}),
		serve(q, wire.GetStatus, q.status),
		serve(q, wire.GetUsages, s.Usages),
		serve(q, wire.GetTimeline, func(span time.Duration) (wire.Timeline, error) { return q.timeline.View(span), nil }),
		wire.Watch.Serve(q.options.Conn, func(sweep int, respond func(wire.Progress, error)) {
			q.post(func() { q.watchers = append(q.watchers, watcher{sweep, respond}) })
		}),
	)
}

// serve answers a method with what decide returns, once that is on disk.
func serve[Request, Reply any](q *Queue, method wire.Method[Request, Reply], decide func(Request) (Reply, error)) error {
	return method.Serve(q.options.Conn, func(request Request, respond func(Reply, error)) {
		q.post(func() {
			reply, err := decide(request)
			q.afterCommit(func(context.Context) { respond(reply, err) })
		})
	})
}

// watcher is a client that waits for news of a sweep.
type watcher struct {
	sweep   int
	respond func(wire.Progress, error)
}

// answerWatchers answers those whose sweep has ended, or all of them.
func (q *Queue) answerWatchers(all bool) {
	q.watchers = slices.DeleteFunc(q.watchers, func(w watcher) bool {
		if !all && !q.server.Down && !q.state.Settled(w.sweep) {
			return false
		}
		progress, err := q.progress(w.sweep)
		q.afterCommit(func(context.Context) { w.respond(progress, err) })
		return true
	})
}
