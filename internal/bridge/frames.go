package bridge

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"sync"
)

var order = binary.LittleEndian

// frame is the sizes of a JSON header and a body, in four bytes each, and then those two.
type frame struct{ header, body []byte }

func readFrame(r *bufio.Reader) (frame, error) {
	var sizes [8]byte
	if _, err := io.ReadFull(r, sizes[:]); err != nil {
		return frame{}, err
	}
	split := int(order.Uint32(sizes[:]))
	data := make([]byte, split+int(order.Uint32(sizes[4:])))
	_, err := io.ReadFull(r, data)
	return frame{data[:split], data[split:]}, err
}

// outlet writes whole frames, for any goroutine.
type outlet struct {
	mu sync.Mutex
	to io.Writer
}

func (o *outlet) send(header any, body []byte) error {
	text, err := json.Marshal(header)
	if err != nil {
		return err
	}
	data := make([]byte, 0, 8+len(text)+len(body))
	data = order.AppendUint32(order.AppendUint32(data, uint32(len(text))), uint32(len(body)))
	o.mu.Lock()
	defer o.mu.Unlock()
	_, err = o.to.Write(append(append(data, text...), body...))
	return err
}

// splitRows reads rows of that many values, each after its size in four bytes.
func splitRows(body []byte, width int) (rows [][]string, err error) {
	var values []string
	for text := string(body); len(text) > 0; {
		if len(text) < 4 || int(order.Uint32([]byte(text[:4]))) > len(text)-4 {
			return nil, errors.New("the rows from Python are cut short")
		}
		end := 4 + int(order.Uint32([]byte(text[:4])))
		values, text = append(values, text[4:end]), text[end:]
	}
	return slices.Collect(slices.Chunk(values, width)), nil
}

// What became of a call. The bytes that follow are a pickle for the first two, and otherwise the reason.
const (
	returned byte = iota
	raised
	failed
	cancelled
)

// appendOutcome adds a call's position, its kind of outcome and its bytes.
func appendOutcome(body []byte, position int, kind byte, data []byte) []byte {
	return append(order.AppendUint32(append(order.AppendUint32(body, uint32(position)), kind), uint32(len(data))), data...)
}
