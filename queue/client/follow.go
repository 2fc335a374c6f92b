package client

import (
	"context"
	"slices"

	"scaler/queue/ledger"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

// Follower says what to do while a sweep runs.
type Follower struct {
	// Finished, unless nil, gets the last attempt of each finished task, those of earlier runs too.
	Finished func(ledger.Attempt) error
	// InOrder holds a task back from Finished until those before it have been there.
	InOrder bool
	// Enough reports whether to stop following a sweep that has not ended.
	Enough func(wire.Progress) bool
	// Progress is called a few times a second, after Finished.
	Progress func(wire.Progress) error
}

var finishedStates = []sweep.State{sweep.Done, sweep.Failed, sweep.Cancelled}

// Follow returns the last progress of a sweep once it has ended, or once the follower has had enough.
func (c *Client) Follow(ctx context.Context, d wire.Description, follower Follower) (wire.Progress, error) {
	var catchUp func(progress wire.Progress, last bool) error
	switch {
	case follower.Finished == nil:
		catchUp = func(wire.Progress, bool) error { return nil }
	case follower.InOrder:
		catchUp = c.inOrder(ctx, d, follower.Finished)
	default:
		if err := c.finishedBefore(ctx, d, follower.Finished); err != nil {
			return wire.Progress{}, err
		}
		catchUp = c.asTheyFinish(ctx, d, follower.Finished)
	}
	for {
		progress, err := Call(ctx, c, wire.Watch, d.ID)
		if err != nil {
			return progress, err
		}
		ended := progress.Tasks.Unfinished() == 0 && !progress.Busy
		last := ended || progress.Server.Down || follower.Enough(progress)
		if err := catchUp(progress, last); err != nil {
			return progress, err
		}
		if err := follower.Progress(progress); err != nil || last {
			return progress, err
		}
	}
}

// finishedBefore visits the tasks that had finished when the sweep was described.
func (c *Client) finishedBefore(ctx context.Context, d wire.Description, visit func(ledger.Attempt) error) error {
	if d.Tasks.Unfinished() == d.Tasks.Total() {
		return nil
	}
	return c.Tasks(ctx, d, d.Rows.All(), finishedStates, func(task Task) error {
		if task.record > d.Seq || task.Live {
			return nil
		}
		return visit(task.Last)
	})
}

// asTheyFinish follows the ledger itself, which costs the server nothing for each task.
func (c *Client) asTheyFinish(ctx context.Context, d wire.Description, visit func(ledger.Attempt) error) func(wire.Progress, bool) error {
	seen := d.Seq
	return func(progress wire.Progress, _ bool) error {
		first := seen + 1
		seen = progress.Seq
		return c.reader.Scan(ctx, first, seen, func(_ uint64, batch *ledger.Batch) error {
			for sweepID, attempt := range batch.Attempts {
				if sweepID == d.ID && attempt.Next.Finished() {
					if err := visit(attempt); err != nil {
						return err
					}
				}
			}
			return c.visitJudged(ctx, d, batch, visit)
		})
	}
}

// visitJudged visits the failures that were held back until a verdict in the batch.
func (c *Client) visitJudged(ctx context.Context, d wire.Description, batch *ledger.Batch, visit func(ledger.Attempt) error) error {
	for _, record := range batch.Records {
		if record.Verdict == nil || record.Verdict.Sweep != d.ID {
			continue
		}
		for _, judged := range record.Verdict.Tasks {
			if !judged.Next.Finished() {
				continue
			}
			attempt, err := c.reader.Attempt(ctx, judged.Record, d.ID, judged.Task, judged.Attempt)
			if err == nil {
				err = visit(attempt)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *Client) inOrder(ctx context.Context, d wire.Description, visit func(ledger.Attempt) error) func(wire.Progress, bool) error {
	rest := d.Rows.All()
	return func(_ wire.Progress, last bool) error {
		var states []sweep.State
		if last { // nothing more will come to fill the gaps
			states = finishedStates
		}
		return c.Tasks(ctx, d, slices.Clone(rest), states, func(task Task) error {
			if !last && (!task.State.Finished() || task.Live) {
				return ErrStop
			}
			rest[0].First = task.Position + 1
			return visit(task.Last)
		})
	}
}
