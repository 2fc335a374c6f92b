// Package queue serves sweeps to pilots. One goroutine owns the state and decides; a second commits
// the decisions to the ledger, and only then replies and delivers. Nobody learns anything that a
// crash could take back, and whatever arrives during one sync shares the next.
package queue

import (
	"context"
	"errors"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"scaler/queue/ledger"
	"scaler/queue/state"
	"scaler/queue/timeline"
	"scaler/queue/wire"
)

const (
	tick = 250 * time.Millisecond
	// lastCommitWait is how long a queue that is stopping waits for JetStream.
	lastCommitWait = 10 * time.Second
)

// ErrStopped is returned by calls on a queue that no longer runs.
var ErrStopped = errors.New("the queue has stopped")

// Options say where a queue keeps its files and how it behaves.
type Options struct {
	// Conn reaches a NATS server whose JetStream syncs every write.
	Conn  *wire.Conn
	Store ledger.Options
	// SpoolFile names the file where a pilot leaves what it could not report.
	SpoolFile func(pilot string) string
	// ObjectsDir has a directory of large values for each key.
	ObjectsDir string
	// OtherFiles returns the size of all that the state directory holds outside JetStream.
	OtherFiles func() int64
	Log        hclog.Logger
}

// Queue is the live queue.
type Queue struct {
	options Options
	store   *ledger.Store
	courier *courier
	inbox   chan func()
	changed chan struct{}
	stopped chan struct{}

	// These belong to the deciding goroutine.
	state       *state.State
	effects     []effect
	watchers    []watcher
	server      wire.Server
	liveness    liveness
	ackDeadline time.Duration
	meter       meter
	timeline    *timeline.Timeline
	rollCall    rollCall
	compaction  compaction
}

// effect is something to do once all that was decided before it is on disk.
type effect func(context.Context)

// Open folds the ledger into a queue, which answers once it runs.
func Open(ctx context.Context, options Options) (*Queue, error) {
	q := &Queue{options: options, timeline: timeline.New(), inbox: make(chan func(), 256), changed: make(chan struct{}, 1), stopped: make(chan struct{})}
	js, err := jetstream.New(options.Conn.Conn, jetstream.WithPublishAsyncTimeout(time.Minute),
		jetstream.WithPublishAsyncErrHandler(func(_ jetstream.JetStream, message *nats.Msg, err error) {
			go q.undelivered(message.Subject, err)
		}))
	if err != nil {
		return nil, err
	}
	if q.store, err = ledger.Open(ctx, js, options.Store); err != nil {
		return nil, err
	}
	q.courier = newCourier(js, options.Log)
	if err := q.recover(ctx); err != nil {
		return nil, errors.Join(err, q.store.Close())
	}
	return q, nil
}

// Run decides and commits until the context ends or the ledger cannot be written.
func (q *Queue) Run(ctx context.Context) error {
	defer close(q.stopped)
	group, ctx := errgroup.WithContext(ctx)
	commits, committed := make(chan commit), make(chan receipt, 1)
	writing, abandon := context.WithCancel(context.WithoutCancel(ctx))
	defer abandon()
	group.Go(func() error { return q.commitLoop(writing, commits, committed) })
	q.decideLoop(ctx, commits, committed)
	close(commits)
	defer time.AfterFunc(lastCommitWait, abandon).Stop()
	return errors.Join(group.Wait(), q.store.Close())
}

func (q *Queue) decideLoop(ctx context.Context, commits chan<- commit, committed <-chan receipt) {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for committing := false; ; {
		event := func() {}
		select {
		case <-ctx.Done():
			return
		case event = <-q.inbox:
		case <-ticker.C:
			event = q.onTick
		case done := <-committed:
			committing, q.compaction.written = false, q.compaction.written+done.ledgerBytes
			if done.ledgerBytes > 0 {
				q.state.NoteSync(done.perMessage)
			}
		}
		q.state.SetTime(time.Now())
		event()
		for range len(q.inbox) {
			(<-q.inbox)()
		}
		if committing {
			continue
		}
		q.state.Dispatch()
		q.answerWatchers(false)
		if q.state.Decided() {
			q.notify()
		} else if len(q.effects) == 0 {
			continue
		}
		taken := q.state.Take()
		commits <- commit{taken, q.effects, q.snapshotIfDue(taken)}
		q.effects, committing = nil, true
	}
}

// Confirm fails if another server has taken over. It writes to the ledger, which alone can tell.
func (q *Queue) Confirm() error {
	if !q.options.Store.Shared {
		return nil
	}
	return q.Do((*state.State).Touch)
}

func (q *Queue) onTick() {
	q.observe()
	q.answerWatchers(true)
	if servesPilots := q.ackDeadline > 0; servesPilots && q.options.Conn.IsConnected() {
		q.checkSuspects()
		q.state.Tick()
		if q.options.Store.Shared {
			q.callRollIfDue()
		}
	}
	q.state.DropStaleUploads()
	q.measureIfDue()
}

// post runs an event on the deciding goroutine.
func (q *Queue) post(event func()) {
	select {
	case q.inbox <- event:
	case <-q.stopped:
	}
}

func (q *Queue) afterCommit(e effect) { q.effects = append(q.effects, e) }

// Do runs decide on the state, and returns once what it saw and decided is on disk.
func (q *Queue) Do(decide func(*state.State)) error { return q.do(func() { decide(q.state) }) }

func (q *Queue) do(event func()) error {
	done := make(chan struct{})
	q.post(func() {
		event()
		q.afterCommit(func(context.Context) { close(done) })
	})
	select {
	case <-done:
		return nil
	case <-q.stopped:
		return ErrStopped
	}
}

// Changed signals that the state has changed since the last signal. It serves one receiver.
func (q *Queue) Changed() <-chan struct{} { return q.changed }

func (q *Queue) notify() {
	select {
	case q.changed <- struct{}{}:
	default:
	}
}
