package client

import (
	"context"
	"errors"

	"scaler/queue/ledger"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

// packsPerAppend keeps a request well within one message.
const packsPerAppend = 16

// Append adds rows to an open sweep that has that many so far.
func (c *Client) Append(ctx context.Context, sweepID, existing int, rows [][]string) error {
	for len(rows) > 0 {
		request := wire.AppendRequest{Sweep: sweepID, Existing: existing}
		for len(rows) > 0 && len(request.Packs) < packsPerAppend {
			var pack []byte
			var segment sweep.Segment
			for ; len(rows) > 0 && len(pack) < packBytes; rows = rows[1:] {
				before := len(pack)
				pack = sweep.AppendRow(pack, rows[0])
				segment.Count, segment.Widest = segment.Count+1, max(segment.Widest, len(pack)-before)
			}
			request.Rows, request.Packs, existing = append(request.Rows, segment), append(request.Packs, pack), existing+segment.Count
		}
		if _, err := Call(ctx, c, wire.Append, request); err != nil {
			return err
		}
	}
	return nil
}

// Value returns what a call returned or raised, or nil if its process gave no answer.
func (c *Client) Value(ctx context.Context, attempt ledger.Attempt) (value []byte, err error) {
	if attempt.Value != nil {
		return attempt.Value, nil
	}
	err = c.reader.OutputBackward(ctx, ledger.Chain{Task: attempt.Task, Attempt: attempt.Attempt, Last: attempt.Output},
		func(_ uint64, pieces []ledger.Piece) bool {
			value = pieces[len(pieces)-1].Value
			return false
		})
	return value, err
}

// Row returns the whole row at a position, with the values that are not for display.
func (c *Client) Row(ctx context.Context, d wire.Description, position int) ([]string, error) {
	row, err := c.reader.Values(ctx, d.Rows, position)
	if err == nil && row == nil {
		err = ledger.ErrMissing
	}
	return row, err
}

// Tail visits the last attempt of each task that finishes after the ledger batch, in any sweep that is
// wanted, as it is committed. Whenever it has caught up, it calls flush. It returns only with an error.
func (c *Client) Tail(ctx context.Context, after uint64, wanted func(sweepID int) bool, visit func(sweepID int, attempt ledger.Attempt) error, flush func() error) error {
	for {
		err := ledger.Tail(ctx, c.conn.Conn, after, func(seq uint64, _ int, batch *ledger.Batch) error {
			if err := c.finishedIn(ctx, batch, wanted, visit); err != nil {
				return err
			}
			after = seq
			return flush()
		})
		if ctx.Err() != nil || !errors.Is(err, ledger.ErrCutOff) {
			return err
		}
		if err := c.reconnect(ctx); err != nil {
			return err
		}
	}
}
