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
		return c.reader.Outcomes(ctx, first, seen, func(_ uint64, _ int, batch *ledger.Batch) error {
			return c.finishedIn(ctx, batch, func(sweepID int) bool { return sweepID == d.ID }, func(_ int, attempt ledger.Attempt) error { return visit(attempt) })
		})
	}
}

// finishedIn visits the last attempts of the tasks that a batch finishes: by their result, or by a verdict on their node.
func (c *Client) finishedIn(ctx context.Context, batch *ledger.Batch, wanted func(sweepID int) bool, visit func(sweepID int, attempt ledger.Attempt) error) (err error) {
	for _, record := range batch.Records {
		if r := record.Results; r != nil && wanted(r.Sweep) {
			for _, result := range r.Results {
				if err == nil && result.Next.Finished() {
					err = visit(r.Sweep, ledger.Attempt{Result: result, Where: r.Where})
				}
			}
		} else if v := record.Verdict; v != nil && wanted(v.Sweep) {
			for _, judged := range v.Tasks {
				if err == nil && judged.Next.Finished() {
					var attempt ledger.Attempt
					if attempt, err = c.reader.Attempt(ctx, judged.Record, v.Sweep, judged.Task, judged.Attempt); err == nil {
						attempt.Next = judged.Next
						err = visit(v.Sweep, attempt)
					}
				}
			}
		}
	}
	return err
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
