package ledger

import (
	"strings"
	"time"

	"scaler/internal/codec"
)

const (
	// MaxMessage is the largest message that the NATS server must accept. Its file store takes no larger.
	MaxMessage = 31 << 20
	// packBytes is where an output pack is cut. Reading one task's output costs a whole pack.
	packBytes = 256 << 10
	// batchBytes is where a ledger batch is cut.
	batchBytes = 1 << 20
)

// Position is the sequence of the last message of each stream.
type Position struct{ Ledger, Data uint64 }

// Draft collects what the next commit will write. There is a single writer, so every message's
// sequence is known as soon as it is drafted, and state can refer to it at once.
type Draft struct {
	// Totals are those of the whole ledger, with the draft in it.
	Totals  Totals
	base    Position
	batches []draftBatch
	data    []draftData
	open    map[string]int // by key, the output pack in data that still has room
}

type draftBatch struct {
	Batch
	size int
}

// draftData is either an encoded message or an output pack.
type draftData struct {
	subject string
	encoded []byte
	pieces  []Piece
	size    int
}

// NewDraft starts a draft that follows the given position.
func NewDraft(after Position) *Draft { return &Draft{base: after, open: map[string]int{}} }

// End is the position once the draft is committed.
func (d *Draft) End() Position {
	return Position{Ledger: d.base.Ledger + uint64(len(d.batches)), Data: d.base.Data + uint64(len(d.data))}
}

// Empty reports whether there is nothing to write.
func (d *Draft) Empty() bool { return d.End() == d.base }

// Messages is how many there are to write.
func (d *Draft) Messages() int { return len(d.batches) + len(d.data) }

// Batches yields the ledger's part of the draft, each batch with its sequence.
func (d *Draft) Batches(yield func(uint64, Batch) bool) {
	for i, batch := range d.batches {
		if !yield(d.base.Ledger+uint64(i)+1, batch.Batch) {
			return
		}
	}
}

// Rows yields the packs of rows in the draft, each with its sequence.
func (d *Draft) Rows(yield func(uint64, []byte) bool) {
	for i, message := range d.data {
		if strings.HasSuffix(message.subject, rowsKind) && !yield(d.base.Data+uint64(i)+1, message.encoded) {
			return
		}
	}
}

// Add drafts a record, which must not change afterwards, and returns the sequence of its batch.
func (d *Draft) Add(now time.Time, record Record) uint64 {
	if len(d.batches) == 0 || d.batches[len(d.batches)-1].size >= batchBytes {
		d.batches = append(d.batches, draftBatch{Batch: Batch{Format: Format, Time: now}})
	}
	batch := &d.batches[len(d.batches)-1]
	batch.Records = append(batch.Records, record)
	batch.size += record.roughSize()
	return d.End().Ledger
}

// roughSize spares encoding a record just to learn whether its batch is full.
func (r Record) roughSize() int {
	size := 64
	switch {
	case r.Results != nil:
		for _, result := range r.Results.Results {
			size += 40 + len(result.Reason) + len(result.Value)
		}
	case r.Lease != nil:
		size += 11 * len(r.Lease.Tasks)
	case r.Return != nil:
		size += 5 * len(r.Return.Tasks)
	case r.Append != nil:
		size += 32 * len(r.Append.Rows)
	case r.Output == nil:
		size = len(codec.Marshal(r))
	}
	return size
}

// AddLaunch drafts an encoded sweep.Launch and returns its sequence.
func (d *Draft) AddLaunch(key string, encoded []byte) uint64 {
	return d.addData(draftData{subject: dataSubject(key, launchKind), encoded: encoded})
}

// AddRows drafts an encoded sweep.Pack and returns its sequence.
func (d *Draft) AddRows(key string, encoded []byte) uint64 {
	return d.addData(draftData{subject: dataSubject(key, rowsKind), encoded: encoded})
}

// AddOutput drafts a piece of output and returns the sequence of its pack.
func (d *Draft) AddOutput(key string, piece Piece) uint64 {
	i, ok := d.open[key]
	if !ok || d.data[i].size >= packBytes {
		i = len(d.data)
		d.open[key] = i
		d.addData(draftData{subject: dataSubject(key, outputKind)})
	}
	pack := &d.data[i]
	pack.pieces = append(pack.pieces, piece)
	pack.size += 24 + len(piece.Stdout) + len(piece.Stderr) + len(piece.Value)
	return d.base.Data + uint64(i) + 1
}

func (d *Draft) addData(message draftData) uint64 {
	d.data = append(d.data, message)
	return d.End().Data
}
