package queue

import (
	"time"

	"scaler/queue/ledger"
	"scaler/queue/state"
)

const (
	// replayBytes of ledger take a start about a quarter of a second.
	replayBytes = 8 << 20
	// outcomeBytes is about what the ledger holds for a finished task, and worthFreeing how much justifies a snapshot.
	outcomeBytes = 24
	worthFreeing = 32 << 10
	// snapshotAge bounds how much time a hole in the ledger can cost, as nothing after one can be folded.
	snapshotAge = 5 * time.Minute
)

// compaction decides when to take a snapshot. The larger they are, the rarer.
type compaction struct {
	// Since the last snapshot: the bytes that were written to the ledger, and those that removed sweeps have left in it.
	written, freed int
	snapshotSize   int
	last           time.Time
}

func (c *compaction) due() bool {
	return c.written >= max(replayBytes, 4*c.snapshotSize) || c.freed >= max(worthFreeing, c.snapshotSize) ||
		c.written > c.snapshotSize/8 && time.Since(c.last) >= snapshotAge
}

// snapshotIfDue returns a snapshot of the state, right after the outcome has been taken from it, or nil.
func (q *Queue) snapshotIfDue(taken state.Outcome) *ledger.Snapshot {
	if q.compaction.freed += outcomeBytes * taken.Freed; !q.compaction.due() {
		return nil
	}
	snapshot := q.state.Save()
	q.compaction = compaction{snapshotSize: len(snapshot.State), last: time.Now()}
	return snapshot
}

// Compact has a snapshot taken, if much has happened since the last. A queue that is stopped next still finishes it.
func (q *Queue) Compact() error { return q.do(func() { q.compaction.last = time.Time{} }) }
