package ledger

import (
	"context"
	"errors"
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/nats-io/nats.go/jetstream"

	"scaler/internal/codec"
	"scaler/queue/sweep"
)

const maxRowPacks = 512

// ErrMissing means that a message which a record names is gone.
var ErrMissing = errors.New("the sweep was removed or, if `scaler status` still lists it, part of it is damaged: `scaler repair` says what was lost")

// Connection runs an operation against JetStream. A client's may reconnect and run it again.
type Connection func(ctx context.Context, operation func(context.Context, jetstream.JetStream) error) error

// Direct is a Connection that never reconnects.
func Direct(js jetstream.JetStream) Connection {
	return func(ctx context.Context, operation func(context.Context, jetstream.JetStream) error) error {
		return operation(ctx, js)
	}
}

// Reader reads committed messages by sequence. They never change, so it caches the latest ones.
type Reader struct {
	connection Connection
	windows    map[string]*window
	// rows grows only when packs are read again, as they are for rows that run in the order of their needs.
	everRead *lru.Cache[uint64, bool]
	rows     *lru.Cache[uint64, sweep.Pack]
	output   *lru.Cache[uint64, map[attemptKey][]Piece]
	results  *lru.Cache[uint64, map[taskKey][]Attempt]
}

type (
	attemptKey struct{ task, attempt int }
	taskKey    struct{ sweep, task int }
)

// Attempt is a result with the place that it came from.
type Attempt struct {
	sweep.Result
	Where
}

// NewReader returns a reader that goes through the connection.
func NewReader(connection Connection) *Reader {
	r := &Reader{connection: connection, windows: map[string]*window{ledgerStream: {}, dataStream: {}}}
	r.rows, _ = lru.New[uint64, sweep.Pack](8) // only a size below 1 fails
	r.everRead, _ = lru.New[uint64, bool](16 * maxRowPacks)
	r.output, _ = lru.New[uint64, map[attemptKey][]Piece](64)
	r.results, _ = lru.New[uint64, map[taskKey][]Attempt](256)
	return r
}

func (r *Reader) fetch(ctx context.Context, stream, subject string, seq uint64, count int) (messages []*jetstream.RawStreamMsg, err error) {
	err = r.connection(ctx, func(ctx context.Context, js jetstream.JetStream) (err error) {
		messages, err = fetch(ctx, js, stream, subject, seq, count)
		return err
	})
	return messages, err
}

// get returns one message.
func (r *Reader) get(ctx context.Context, stream string, seq uint64) ([]byte, error) {
	payload, err := r.windows[stream].get(seq, func(count int) ([]*jetstream.RawStreamMsg, error) { return r.fetch(ctx, stream, ">", seq, count) })
	if err == nil && len(payload) == 0 {
		err = ErrMissing
	}
	return payload, err
}

// Visitor is given batches in order, each with its sequence and its size in bytes.
type Visitor func(seq uint64, size int, batch *Batch) error

// Scan visits the batches from first to last, both included. One that is missing is a *DamageError.
func (r *Reader) Scan(ctx context.Context, first, last uint64, visit Visitor) error {
	next := first
	err := r.scan(ctx, ">", first, last, func(seq uint64, size int, batch *Batch) error {
		if seq != next {
			return ErrMissing
		}
		next++
		return visit(seq, size, batch)
	})
	if err == nil && next <= last || errors.Is(err, ErrMissing) {
		return damaged("message %d of stream %s is missing", next, ledgerStream)
	}
	return err
}

// Outcomes visits those batches from first to last that have results or verdicts, and are still kept.
func (r *Reader) Outcomes(ctx context.Context, first, last uint64, visit Visitor) error {
	return r.scan(ctx, outcomeSubjects, first, last, visit)
}

func (r *Reader) scan(ctx context.Context, subject string, first, last uint64, visit Visitor) error {
	for first <= last {
		messages, err := r.fetch(ctx, ledgerStream, subject, first, int(min(last-first+1, mostFetched)))
		if err != nil || messages == nil {
			return err
		}
		for _, message := range messages {
			if first = message.Sequence + 1; message.Sequence > last || message.Subject == gapSubject {
				continue
			}
			batch, err := decodeBatch(message.Sequence, message.Data)
			if err == nil {
				err = visit(message.Sequence, len(message.Data), batch)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// Batch reads one batch.
func (r *Reader) Batch(ctx context.Context, seq uint64) (*Batch, error) {
	payload, err := r.get(ctx, ledgerStream, seq)
	if err != nil {
		return nil, err
	}
	return decodeBatch(seq, payload)
}

func (r *Reader) decode(ctx context.Context, seq uint64, into any) error {
	payload, err := r.get(ctx, dataStream, seq)
	if err != nil {
		return err
	}
	return codec.Unmarshal(payload, into)
}

func cached[V any](cache *lru.Cache[uint64, V], seq uint64, load func() (V, error)) (V, error) {
	if value, ok := cache.Get(seq); ok {
		return value, nil
	}
	value, err := load()
	if err == nil {
		cache.Add(seq, value)
	}
	return value, err
}

// Launch reads a sweep's launch.
func (r *Reader) Launch(ctx context.Context, seq uint64) (*sweep.Launch, error) {
	launch := new(sweep.Launch)
	return launch, r.decode(ctx, seq, launch)
}

// Remember spares reading back rows that have just been written.
func (r *Reader) Remember(draft *Draft) {
	for seq, data := range draft.Rows {
		if pack, err := sweep.OpenPack(data); err == nil {
			r.rows.Add(seq, pack)
		}
	}
}

// Values reads the row at a position.
func (r *Reader) Values(ctx context.Context, rows sweep.Rows, position int) ([]string, error) {
	return rows.Values(position, func(seq uint64) (sweep.Pack, error) {
		return cached(r.rows, seq, func() (pack sweep.Pack, err error) {
			payload, err := r.get(ctx, dataStream, seq)
			if err != nil {
				return pack, err
			}
			if again, _ := r.everRead.ContainsOrAdd(seq, true); again {
				r.rows.Resize(min(r.rows.Len()+1, maxRowPacks))
			}
			return sweep.OpenPack(payload)
		})
	})
}

// Attempt finds one ended attempt of a task, starting from the batch that holds its latest result.
// It is empty if there is none.
func (r *Reader) Attempt(ctx context.Context, latest uint64, sweepID, task, number int) (Attempt, error) {
	for seq := latest; seq != 0; {
		byTask, err := cached(r.results, seq, func() (map[taskKey][]Attempt, error) { return r.indexResults(ctx, seq) })
		if err != nil {
			return Attempt{}, err
		}
		attempts := byTask[taskKey{sweepID, task}]
		for _, attempt := range attempts {
			if attempt.Attempt == number {
				return attempt, nil
			}
		}
		seq = attempts[0].Previous
	}
	return Attempt{}, nil
}

func (r *Reader) indexResults(ctx context.Context, seq uint64) (map[taskKey][]Attempt, error) {
	batch, err := r.Batch(ctx, seq)
	if err != nil {
		return nil, err
	}
	byTask := map[taskKey][]Attempt{}
	for sweepID, attempt := range batch.Attempts {
		key := taskKey{sweepID, attempt.Task}
		byTask[key] = append(byTask[key], attempt)
	}
	return byTask, nil
}

// Attempts yields the attempts that ended in the batch, each with its sweep.
func (b *Batch) Attempts(yield func(int, Attempt) bool) {
	for _, record := range b.Records {
		if record.Results == nil {
			continue
		}
		for _, result := range record.Results.Results {
			if !yield(record.Results.Sweep, Attempt{result, record.Results.Where}) {
				return
			}
		}
	}
}

// Chain is a stretch of one attempt's output: the packs after After, up to and including Last.
type Chain struct {
	Task, Attempt int
	After, Last   uint64
}

func (r *Reader) pieces(ctx context.Context, chain Chain, seq uint64) ([]Piece, error) {
	byAttempt, err := cached(r.output, seq, func() (map[attemptKey][]Piece, error) {
		var pieces []Piece
		err := r.decode(ctx, seq, &pieces)
		byAttempt := make(map[attemptKey][]Piece, len(pieces))
		for _, piece := range pieces {
			key := attemptKey{piece.Task, piece.Attempt}
			byAttempt[key] = append(byAttempt[key], piece)
		}
		return byAttempt, err
	})
	return byAttempt[attemptKey{chain.Task, chain.Attempt}], err
}

// OutputBackward visits the chain's packs, the last first, for as long as visit returns true.
func (r *Reader) OutputBackward(ctx context.Context, chain Chain, visit func(seq uint64, pieces []Piece) bool) error {
	for seq := chain.Last; seq > chain.After; {
		pieces, err := r.pieces(ctx, chain, seq)
		if err != nil || !visit(seq, pieces) {
			return err
		}
		seq = pieces[0].Previous
	}
	return nil
}

// Output visits the chain's pieces in the order in which they were printed.
func (r *Reader) Output(ctx context.Context, chain Chain, visit func(Piece) error) error {
	var packs []uint64
	err := r.OutputBackward(ctx, chain, func(seq uint64, _ []Piece) bool {
		packs = append(packs, seq)
		return true
	})
	if err != nil {
		return err
	}
	for _, seq := range slices.Backward(packs) {
		pieces, err := r.pieces(ctx, chain, seq)
		if err != nil {
			return err
		}
		for _, piece := range pieces {
			if err := visit(piece); err != nil {
				return err
			}
		}
	}
	return nil
}
