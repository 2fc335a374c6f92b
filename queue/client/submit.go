package client

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"slices"

	"scaler/internal/codec"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

// Submission is a sweep to submit.
type Submission struct {
	Name    string
	Command string // for display
	Launch  sweep.Launch
	Limits  sweep.Limits
	Rows    *RowSet
	// RowNeeds, unless nil, returns what a task asks for by its row.
	RowNeeds func(index int, values []string) (sweep.Needs, error)
	After    wire.After
	Paused   bool
	// Extend adds to the sweep of the same name the rows that it does not have yet.
	Extend bool

	// Calls, unless nil, defines a sweep of Python calls. Its Rows are only those that it lacks.
	Calls          *Definition
	Owner, Objects string
}

// Definition fingerprints calls, whose pickles differ from one run to the next.
type Definition struct {
	Code, Rows string
	Redefine   bool
}

func digest(value any) string {
	sum := sha256.Sum256(codec.Marshal(value))
	return hex.EncodeToString(sum[:16])
}

func (s *Submission) spec() sweep.Spec {
	spec := sweep.Spec{Owner: s.Owner, Objects: s.Objects, Name: s.Name, Command: s.Command, Fields: s.Rows.Fields, Array: s.Rows.Array, Digests: sweep.Digests{
		Command: digest([]any{s.Launch.Args, s.Launch.Stdout, s.Launch.Stderr}),
		Dir:     digest(s.Launch.Dir),
		Env:     digest(slices.Sorted(slices.Values(s.Launch.Env))),
		Rows:    digest(s.Rows.digest.Sum(nil)),
	}}
	if s.Calls != nil {
		spec.Digests.Command, spec.Digests.Rows = s.Calls.Code, s.Calls.Rows
	}
	return spec
}

// Submit returns once the sweep is on disk. If one of that name exists, it is resumed instead.
func (c *Client) Submit(ctx context.Context, submission Submission) (wire.SubmitReply, error) {
	request := wire.SubmitRequest{
		Key: rand.Text(), Spec: submission.spec(), Limits: submission.Limits, Launch: codec.Marshal(submission.Launch),
		Paused: submission.Paused, Extend: submission.Extend, After: submission.After,
	}
	toSend := submission.Rows
	existing, err := c.DescribeIfAny(ctx, submission.Name)
	if err != nil {
		return wire.SubmitReply{}, err
	}
	if existing != nil && submission.Calls != nil {
		request.Existing, request.Redefine = existing.Rows.Count(), submission.Calls.Redefine
	} else if existing != nil {
		request.Existing, toSend = existing.Rows.Count(), NewTable(nil)
		if submission.Extend && existing.Spec.Array == submission.Rows.Array {
			if toSend, err = c.newRows(ctx, existing.Rows, submission.Rows); err != nil {
				return wire.SubmitReply{}, err
			}
			defer toSend.Close()
		}
	}
	if submission.RowNeeds != nil {
		if request.Classes, err = c.classify(ctx, submission, existing, toSend); err != nil {
			return wire.SubmitReply{}, err
		}
	}
	if request.Rows, err = c.upload(ctx, request.Key, toSend); err != nil {
		return wire.SubmitReply{}, err
	}
	return Call(ctx, c, wire.Submit, request)
}

// DescribeIfAny returns the sweep of a name, or nil.
func (c *Client) DescribeIfAny(ctx context.Context, name string) (*wire.Description, error) {
	if name == "" {
		return nil, nil
	}
	description, err := Call(ctx, c, wire.Describe, name)
	if _, unknown := errors.AsType[*wire.Refusal](err); unknown {
		return nil, nil
	}
	return &description, err
}

func (c *Client) upload(ctx context.Context, key string, set *RowSet) (sweep.Rows, error) {
	rows := slices.Clone(set.rows)
	for i := range rows {
		if rows[i].Pack == 0 {
			continue
		}
		encoded, err := set.readPack(rows[i].Pack)
		if err == nil {
			rows[i].Pack, err = Call(ctx, c, wire.Upload, wire.UploadRequest{Key: key, Pack: encoded})
		}
		if err != nil {
			return nil, err
		}
	}
	return rows, nil
}

// newRows returns the offered rows that the sweep does not have. Equal rows are counted, so that a
// file with a row twice runs it twice.
func (c *Client) newRows(ctx context.Context, have sweep.Rows, offered *RowSet) (*RowSet, error) {
	if offered.Array {
		return newIndexes(have, offered)
	}
	type key [16]byte
	keyOf := func(values []string) key {
		sum := sha256.Sum256(codec.Marshal(values))
		return key(sum[:16])
	}
	known := map[key]int32{}
	for position := range have.Count() {
		values, err := c.reader.Values(ctx, have, position)
		if err != nil {
			return nil, err
		}
		known[keyOf(values)]++
	}
	fresh := NewTable(offered.Fields)
	err := offered.Each(func(_ int, values []string) error {
		if k := keyOf(values); known[k] > 0 {
			known[k]--
			return nil
		}
		return fresh.Add(values)
	})
	return fresh, errors.Join(err, fresh.Flush())
}

func newIndexes(have sweep.Rows, offered *RowSet) (*RowSet, error) {
	var ranges []sweep.Range
	err := offered.Each(func(index int, _ []string) error {
		if _, has := have.Position(index); has {
			return nil
		}
		if len(ranges) > 0 {
			if last := &ranges[len(ranges)-1]; last.First == last.Last || index == last.Last+last.Step {
				last.Step, last.Last = index-last.Last, index
				return nil
			}
		}
		if ranges = append(ranges, sweep.Range{First: index, Last: index, Step: 1}); len(ranges) > maxRanges {
			return errors.New("the new indexes are too finely mixed with the old ones: submit them as a sweep of their own")
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return NewArray(ranges)
}

// maxRanges keeps the record of an extension within one message.
const maxRanges = 100_000

// Remove deletes a sweep. It goes by id, so that asking twice neither fails nor takes a new sweep of that name.
func (c *Client) Remove(ctx context.Context, idOrName string, force bool) error {
	d, err := Call(ctx, c, wire.Describe, idOrName)
	if err == nil {
		_, err = Call(ctx, c, wire.Remove, wire.RemoveRequest{Sweep: d.ID, Force: force})
	}
	return err
}
