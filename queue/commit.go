package queue

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"scaler/queue/ledger"
	"scaler/queue/state"
)

func (q *Queue) commitLoop(ctx context.Context, commits <-chan commit, committed chan<- receipt) error {
	for c := range commits {
		began := time.Now()
		size, err := q.store.Commit(ctx, c.Draft)
		if err != nil {
			return err
		}
		done := receipt{size, time.Since(began) / time.Duration(max(1, c.Draft.Messages()))}
		if err := q.store.Discard(ctx, c.Discards); err != nil {
			return err
		}
		for _, key := range c.Discards {
			_ = os.RemoveAll(filepath.Join(q.options.ObjectsDir, key)) // what a task is still writing goes at the next start
		}
		q.courier.reader.Remember(c.Draft)
		for _, effect := range c.effects {
			effect(ctx)
		}
		for _, delivery := range c.Deliveries {
			if err := q.courier.deliver(ctx, delivery); errors.Is(err, ledger.ErrMissing) {
				go q.post(func() {
					q.state.Halt(delivery.Order.Lease.ID, "its command or rows are damaged, and need `scaler repair`")
				})
			} else if err != nil {
				go q.undelivered(delivery.Session.Name(), err)
			}
		}
		if c.snapshot != nil {
			if err := q.store.Compact(ctx, c.snapshot); err != nil {
				return err
			}
		}
		committed <- done
	}
	return nil
}

type commit struct {
	state.Outcome
	effects []effect
	// snapshot, unless nil, is of the state once the draft is committed.
	snapshot *ledger.Snapshot
}

// receipt says that a commit is on disk.
type receipt struct {
	ledgerBytes int
	perMessage  time.Duration
}
