package client

import (
	"bytes"
	"context"
	"io"
	"slices"

	"scaler/queue/ledger"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

// Streams say where output goes. A nil writer leaves its stream out.
type Streams struct{ Stdout, Stderr io.Writer }

// Output writes what an attempt has printed since the pack after, which is zero for all of it.
func (c *Client) Output(ctx context.Context, attempt ledger.Attempt, after uint64, to Streams) error {
	chain := ledger.Chain{Task: attempt.Task, Attempt: attempt.Attempt, After: after, Last: attempt.Output}
	write := func(w io.Writer, data []byte) (err error) {
		if w != nil && len(data) > 0 {
			_, err = w.Write(data)
		}
		return err
	}
	return c.reader.Output(ctx, chain, func(piece ledger.Piece) error {
		if err := write(to.Stdout, piece.Stdout); err != nil {
			return err
		}
		return write(to.Stderr, piece.Stderr)
	})
}

// Continued writes what was printed by the attempts that one continues.
func (c *Client) Continued(ctx context.Context, d wire.Description, attempt ledger.Attempt, to Streams) error {
	for number := 1; attempt.Continues && number < attempt.Attempt; number++ {
		earlier, err := c.reader.Attempt(ctx, attempt.Previous, d.ID, attempt.Task, number)
		if err == nil && earlier.Ending == sweep.Requeued {
			err = c.Output(ctx, earlier, 0, to)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// OutputTail returns up to so many of the last bytes of an attempt's streams, without reading all of a large output to find them.
func (c *Client) OutputTail(ctx context.Context, attempt ledger.Attempt, ofStdout, ofStderr int) (stdout, stderr []byte, err error) {
	const maxPacks = 64
	prepend := func(tail, earlier []byte, most int) []byte {
		if len(tail) == most || len(earlier) == 0 {
			return tail
		}
		return slices.Concat(earlier[max(0, len(earlier)+len(tail)-most):], tail)
	}
	packs := 0
	err = c.reader.OutputBackward(ctx, ledger.Chain{Task: attempt.Task, Attempt: attempt.Attempt, Last: attempt.Output},
		func(_ uint64, pieces []ledger.Piece) bool {
			for _, piece := range slices.Backward(pieces) {
				stdout, stderr = prepend(stdout, piece.Stdout, ofStdout), prepend(stderr, piece.Stderr, ofStderr)
			}
			packs++
			return (len(stdout) < ofStdout || len(stderr) < ofStderr) && packs < maxPacks
		})
	return stdout, stderr, err
}

// StderrTail returns the last lines of an attempt's stderr.
func (c *Client) StderrTail(ctx context.Context, attempt ledger.Attempt, lines int) (all []string, err error) {
	_, tail, err := c.OutputTail(ctx, attempt, 0, 2000)
	for line := range bytes.Lines(bytes.TrimSpace(tail)) {
		all = append(all, string(bytes.TrimRight(line, "\r\n")))
	}
	return all[max(0, len(all)-lines):], err
}
