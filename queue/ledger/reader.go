package ledger

import (
	"context"
	"errors"
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/synadia-io/orbit.go/jetstreamext"

	"scaler/internal/codec"
	"scaler/queue/sweep"
)

const maxRowPacks = 512

// ErrRemoved means that a message is gone because its sweep was removed.
var ErrRemoved = errors.New("the sweep was removed")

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
	r := &Reader{connection: connection}
	r.rows, _ = lru.New[uint64, sweep.Pack](8) // only a size below 1 fails
	r.everRead, _ = lru.New[uint64, bool](16 * maxRowPacks)
	r.output, _ = lru.New[uint64, map[attemptKey][]Piece](64)
	r.results, _ = lru.New[uint64, map[taskKey][]Attempt](256)
	return r
}

// fetch returns up to count messages from seq on: at least one, and about a megabyte at most.
func (r *Reader) fetch(ctx context.Context, stream string, seq uint64, count int) (payloads [][]byte, err error) {
	err = r.connection(ctx, func(ctx context.Context, js jetstream.JetStream) error {
		payloads = nil
		messages, err := jetstreamext.GetBatch(ctx, js, stream, count,
			jetstreamext.GetBatchSeq(seq), jetstreamext.GetBatchMaxBytes(batchBytes))
		if err != nil {
			return err
		}
		for message, err := range messages {
			if errors.Is(err, jetstreamext.ErrNoMessages) || err == nil && message.Sequence != seq+uint64(len(payloads)) {
				return nil
			} else if err != nil {
				return err
			}
			payloads = append(payloads, message.Data)
		}
		if payloads == nil { // the library ends the list quietly when nothing came in time
			return context.DeadlineExceeded
		}
		return nil
	})
	switch {
	case err != nil || payloads != nil:
		return payloads, err
	case stream == dataStream:
		return nil, ErrRemoved
	default:
		return nil, damaged("message %d of stream %s is missing", seq, stream)
	}
}

// Scan visits the batches from first to last, both included.
func (r *Reader) Scan(ctx context.Context, first, last uint64, visit func(seq uint64, batch *Batch) error) error {
	for seq := first; seq <= last; {
		payloads, err := r.fetch(ctx, ledgerStream, seq, int(min(last-seq+1, 1000)))
		if err != nil {
			return err
		}
		for _, payload := range payloads {
			batch, err := decodeBatch(seq, payload)
			if err == nil {
				err = visit(seq, batch)
			}
			if err != nil {
				return err
			}
			seq++
		}
	}
	return nil
}

func (r *Reader) decode(ctx context.Context, seq uint64, into any) error {
	payloads, err := r.fetch(ctx, dataStream, seq, 1)
	if err != nil {
		return err
	}
	return codec.Unmarshal(payloads[0], into)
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
			payloads, err := r.fetch(ctx, dataStream, seq, 1)
			if err != nil {
				return pack, err
			}
			if again, _ := r.everRead.ContainsOrAdd(seq, true); again {
				r.rows.Resize(min(r.rows.Len()+1, maxRowPacks))
			}
			return sweep.OpenPack(payloads[0])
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
	byTask := map[taskKey][]Attempt{}
	return byTask, r.Scan(ctx, seq, seq, func(_ uint64, batch *Batch) error {
		for sweepID, attempt := range batch.Attempts {
			key := taskKey{sweepID, attempt.Task}
			byTask[key] = append(byTask[key], attempt)
		}
		return nil
	})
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
