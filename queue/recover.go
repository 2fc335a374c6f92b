package queue

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"scaler/queue/ledger"
	"scaler/queue/state"
)

// fold is a state, and how much of the ledger a start has to read to reach it.
type fold struct {
	*state.State
	compaction
	// seq is the last batch in it, and at when that was written.
	seq uint64
	at  time.Time
}

// replay folds the batches after the latest snapshot into its state. With a *ledger.DamageError it returns as far as it got.
func replay(ctx context.Context, store *ledger.Store, reader *ledger.Reader, snapshot ledger.Snapshot, resume ledger.Position) (*fold, error) {
	restored, err := state.Restore(snapshot.State, resume)
	if err != nil {
		return nil, err
	}
	f := &fold{State: restored, compaction: compaction{snapshotSize: len(snapshot.State), last: time.Now()}, seq: snapshot.Seq}
	if end := store.End().Ledger; snapshot.Seq > end {
		return f, &ledger.DamageError{What: fmt.Sprintf("the ledger ends at message %d, and its snapshot at %d", end, snapshot.Seq)}
	}
	return f, reader.Scan(ctx, snapshot.Seq+1, store.End().Ledger, func(seq uint64, size int, batch *ledger.Batch) error {
		for _, record := range batch.Records {
			f.Apply(seq, batch.Time, record)
		}
		f.seq, f.at, f.written = seq, batch.Time, f.written+size
		return nil
	})
}

// recover folds the ledger, and deletes what a crash has left of a submission or a removal.
func (q *Queue) recover(ctx context.Context) error {
	snapshot, err := q.store.LatestSnapshot(ctx)
	if err != nil {
		return err
	}
	folded, err := replay(ctx, q.store, q.courier.reader, snapshot, q.store.End())
	if err != nil {
		return err
	}
	q.state, q.compaction = folded.State, folded.compaction
	keys, err := q.store.Keys(ctx)
	if err != nil {
		return err
	}
	if err := q.store.Discard(ctx, slices.DeleteFunc(keys, q.state.Owns)); err != nil {
		return err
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
