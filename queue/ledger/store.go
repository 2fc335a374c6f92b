package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"scaler/internal/codec"
	"scaler/internal/units"
)

const (
	ledgerStream = "LEDGER"
	dataStream   = "DATA"

	// A batch with outcomes has the subject ledger.FIRST.LAST, after the lowest and the highest of
	// their sweeps. It is kept for as long as any sweep in that range, and the rest until a snapshot.
	outcomeSubjects = "ledger.*.*"
	plainSubject    = "ledger.plain"

	launchKind = "launch"
	rowsKind   = "rows"
	outputKind = "output"
	// fillerSubject is for messages in DATA that only take up a sequence. No sweep has its key.
	fillerSubject = "data.filler.none"
)

func dataSubject(key, kind string) string { return "data." + key + "." + kind }

// Options say where a store is.
type Options struct {
	MarkFile string
	// Owner tells the state directory's streams from any other's.
	Owner string
	// Shared says that NATS is not this process's own, so that an earlier server may still be writing.
	Shared   bool
	Replicas int
}

// Store is the single writer of the streams.
type Store struct {
	js           jetstream.JetStream
	options      Options
	ledger, data *stream
	// snapshots are nil until there has been one.
	snapshots [2]*stream
	mark      *mark
}

// DamageError means that JetStream has lost something.
type DamageError struct{ What string }

func (e *DamageError) Error() string {
	return "the state directory is damaged: " + e.What + "; `scaler repair` says what was lost, and makes the rest usable"
}

func damaged(format string, args ...any) error { return &DamageError{fmt.Sprintf(format, args...)} }

// Open opens the streams, creating them on first use. The NATS server must sync every write.
func Open(ctx context.Context, js jetstream.JetStream, options Options) (*Store, error) {
	s, damage, err := open(ctx, js, options)
	switch {
	case err != nil:
		return nil, err
	case damage != nil:
		err = &DamageError{strings.Join(damage, ", and ")}
	case options.Shared:
		err = cmp.Or(s.data.seize(ctx, fillerSubject, nil), s.ledger.seize(ctx, plainSubject, codec.Marshal(Batch{Format: Format, Time: time.Now()})))
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// open lists how the streams differ from the mark.
func open(ctx context.Context, js jetstream.JetStream, options Options) (s *Store, damage []string, err error) {
	s = &Store{js: js, options: options}
	if s.mark, err = openMark(options.MarkFile); err != nil {
		return nil, nil, err
	}
	check := func(name, subjects string, reached uint64, deleted *uint64) (*stream, error) {
		// Making a stream anew also brings back one that has lost only its description.
		opened, err := s.openStream(ctx, name, subjects, true)
		if err != nil {
			return nil, err
		}
		switch absent := opened.last - opened.handle.CachedInfo().State.Msgs; {
		case opened.last == 0 && reached > 0:
			damage = append(damage, fmt.Sprintf("stream %s, which had reached message %d, is missing", name, reached))
		case opened.last < reached:
			damage = append(damage, fmt.Sprintf("stream %s ends at message %d, but %d were written", name, opened.last, reached))
		case absent > *deleted:
			damage = append(damage, fmt.Sprintf("stream %s has lost %s", name, units.Count(int(absent-*deleted), "message")))
		default:
			*deleted = absent
		}
		return opened, nil
	}
	if s.ledger, err = check(ledgerStream, "ledger.>", s.mark.reached.Ledger, &s.mark.deleted.Ledger); err == nil {
		s.data, err = check(dataStream, dataSubject("*", "*"), s.mark.reached.Data, &s.mark.deleted.Data)
	}
	if err == nil {
		err = s.openSnapshots(ctx, false)
	}
	if err != nil {
		return nil, nil, errors.Join(err, s.Close())
	}
	return s, damage, nil
}

// Close releases the store.
func (s *Store) Close() error { return s.mark.file.Close() }

// End is the position of the last commit.
func (s *Store) End() Position { return Position{Ledger: s.ledger.last, Data: s.data.last} }

// Commit returns once the draft is on disk, with the bytes that it has added to the ledger. After
// an error the store must not be used again.
func (s *Store) Commit(ctx context.Context, draft *Draft) (size int, err error) {
	if draft.Empty() {
		return 0, nil
	}
	for _, message := range draft.data {
		if message.encoded == nil {
			message.encoded = codec.Marshal(message.pieces)
		}
		if err := s.data.append(ctx, message.subject, message.encoded); err != nil {
			return 0, fmt.Errorf("storing rows or output: %w", err)
		}
	}
	for _, batch := range draft.Batches {
		encoded := codec.Marshal(batch)
		if err := s.ledger.append(ctx, batch.subject(), encoded); err != nil {
			return 0, fmt.Errorf("writing the ledger: %w", err)
		}
		size += len(encoded)
	}
	s.mark.reached, s.mark.totals = s.End(), draft.Totals
	return size, s.mark.write()
}

func (b Batch) subject() string {
	first, last := math.MaxInt, 0
	for _, record := range b.Records {
		if r := record.Results; r != nil {
			first, last = min(first, r.Sweep), max(last, r.Sweep)
		} else if v := record.Verdict; v != nil {
			first, last = min(first, v.Sweep), max(last, v.Sweep)
		}
	}
	if last == 0 {
		return plainSubject
	}
	return fmt.Sprintf("ledger.%d.%d", first, last)
}

// Size is the number of bytes that the streams hold.
func (s *Store) Size(ctx context.Context) (size int64, err error) {
	for _, stream := range []*stream{s.ledger, s.data, s.snapshots[0], s.snapshots[1]} {
		if stream != nil {
			state, err := stream.state(ctx)
			if err != nil {
				return 0, err
			}
			size += int64(state.Bytes)
		}
	}
	return size, nil
}

// Keys lists the submissions that have messages in DATA.
func (s *Store) Keys(ctx context.Context) (keys []string, err error) {
	subjects, err := s.data.subjects(ctx)
	for _, subject := range subjects {
		keys = append(keys, strings.Split(subject, ".")[1])
	}
	return slices.Compact(keys), err
}
