package ledger

import (
	"cmp"
	"slices"
	"sync"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	// mostFetched is how many messages one request brings at most.
	mostFetched = 256
	// SyncQueueLen is the room that a connection needs for them. The library's default costs 512 KB a request.
	SyncQueueLen = mostFetched + 8
)

// window is the messages that were last fetched from a stream. It widens for as long as a reader
// moves steadily on, so that a listing does not cost a round trip for each small message.
type window struct {
	mu       sync.Mutex
	messages []*jetstream.RawStreamMsg
	width    int
}

// get returns the payload of a message, which is empty if there is none.
func (w *window) get(seq uint64, fetch func(count int) ([]*jetstream.RawStreamMsg, error)) (payload []byte, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	find := func() (int, bool) {
		return slices.BinarySearchFunc(w.messages, seq, func(m *jetstream.RawStreamMsg, seq uint64) int { return cmp.Compare(m.Sequence, seq) })
	}
	i, found := find()
	if !found {
		if movesOn := i > 0 && i == len(w.messages) && seq-w.messages[i-1].Sequence <= 8; movesOn {
			w.width = min(2*w.width, mostFetched)
		} else {
			w.width = max(1, w.width/4)
		}
		if w.messages, err = fetch(w.width); err != nil {
			return nil, err
		} else if i, found = find(); !found {
			return nil, nil
		}
	}
	return w.messages[i].Data, nil
}
