// Package queue serves sweeps to pilots. One goroutine owns the state and decides; a second commits
// the decisions to the ledger, and only then replies and delivers. Nobody learns anything that a
// crash could take back, and whatever arrives during one sync shares the next.
package queue

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"scaler/queue/ledger"
	"scaler/queue/state"
	"scaler/queue/wire"
)

const tick = 250 * time.Millisecond

// ErrStopped is returned by calls on a queue that no longer runs.
var ErrStopped = errors.New("the queue has stopped")

// Options say where a queue keeps its files and how it behaves.
type Options struct {
	// Conn reaches a NATS server whose JetStream syncs every write.
	Conn     *nats.Conn
	MarkFile string
	// SpoolFile names the file where a pilot leaves what it could not report.
	SpoolFile func(pilot string) string
	// ObjectsDir has a directory of large values for each key.
	ObjectsDir string
	// OtherFiles returns the size of all that the state directory holds outside JetStream.
	OtherFiles func() int64
	Server     wire.Server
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
	liveness    liveness
	ackDeadline time.Duration
	meter       meter
}

// effect is something to do once all that was decided before it is on disk.
type effect func(context.Context)

type commit struct {
	state.Outcome
	effects []effect
}

// Open folds the ledger into a queue, which answers once it runs.
func Open(ctx context.Context, options Options) (*Queue, error) {
	q := &Queue{options: options, inbox: make(chan func(), 256), changed: make(chan struct{}, 1), stopped: make(chan struct{})}
	js, err := jetstream.New(options.Conn, jetstream.WithPublishAsyncTimeout(time.Minute),
		jetstream.WithPublishAsyncErrHandler(func(_ jetstream.JetStream, message *nats.Msg, err error) {
			go q.undelivered(message.Subject, err)
		}))
	if err != nil {
		return nil, err
	}
	if q.store, err = ledger.Open(ctx, js, options.MarkFile); err != nil {
		return nil, err
	}
	reader := ledger.NewReader(ledger.Direct(js))
	q.courier = &courier{js: js, reader: reader, log: options.Log, open: map[wire.Session]bool{}}
	if err := q.recover(ctx, reader); err != nil {
		return nil, errors.Join(err, q.store.Close())
	}
	return q, nil
}

func (q *Queue) recover(ctx context.Context, reader *ledger.Reader) error {
	q.state = state.New(q.store.End())
	err := reader.Scan(ctx, 1, q.store.End().Ledger, func(seq uint64, batch *ledger.Batch) error {
		for _, record := range batch.Records {
			q.state.Apply(seq, batch.Time, record)
		}
		return nil
	})
	if err != nil {
		return err
	}
	keys, err := q.store.Keys(ctx)
	if err != nil {
		return err
	}
	for key := range keys { // a crash can interrupt a submission or a removal
		if !q.state.Owns(key) {
			if err := q.store.Discard(ctx, key); err != nil {
				return fmt.Errorf("deleting data that no sweep owns: %w", err)
			}
		}
	}
	var objectKeys []string
	entries, _ := os.ReadDir(q.options.ObjectsDir) // there is none until Python is used
	for _, entry := range entries {
		objectKeys = append(objectKeys, entry.Name())
	}
	q.state.AwaitOwners(objectKeys)
	q.state.Disk().Used, err = q.diskUsed(ctx)
	return err
}

// Run decides and commits until the context ends or the ledger cannot be written.
func (q *Queue) Run(ctx context.Context) error {
	defer close(q.stopped)
	group, ctx := errgroup.WithContext(ctx)
	commits, committed := make(chan commit), make(chan struct{}, 1)
	group.Go(func() error { return q.commitLoop(context.WithoutCancel(ctx), commits, committed) })
	q.decideLoop(ctx, commits, committed)
	close(commits)
	return errors.Join(group.Wait(), q.store.Close())
}

func (q *Queue) decideLoop(ctx context.Context, commits chan<- commit, committed <-chan struct{}) {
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
		case <-committed:
			committing = false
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
		if !q.state.Undecided() {
			q.notify()
		} else if len(q.effects) == 0 {
			continue
		}
		commits <- commit{q.state.Take(), q.effects}
		q.effects, committing = nil, true
	}
}

func (q *Queue) commitLoop(ctx context.Context, commits <-chan commit, committed chan<- struct{}) error {
	for c := range commits {
		if err := q.store.Commit(ctx, c.Draft); err != nil {
			return err
		}
		for _, key := range c.Discards {
			if err := q.store.Discard(ctx, key); err != nil {
				return fmt.Errorf("deleting a sweep's data: %w", err)
			}
			_ = os.RemoveAll(filepath.Join(q.options.ObjectsDir, key)) // what a task is still writing goes at the next start
		}
		q.courier.reader.Remember(c.Draft)
		for _, effect := range c.effects {
			effect(ctx)
		}
		for _, delivery := range c.Deliveries {
			if err := q.courier.deliver(ctx, delivery); err != nil {
				go q.undelivered(delivery.Session.Name(), err)
			}
		}
		committed <- struct{}{}
	}
	return nil
}

func (q *Queue) onTick() {
	q.answerWatchers(true)
	q.checkSuspects()
	if !q.options.Server.Down {
		q.state.Tick()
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
