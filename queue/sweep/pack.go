package sweep

import (
	"encoding/binary"
	"errors"
)

// Pack is a stored run of rows, any one of which can be read without decoding the rest. A row is
// its number of values, and then each value after its length, with all numbers as unsigned varints.
type Pack struct {
	data   []byte
	starts []uint32
}

// AppendRow adds a row to the bytes of a pack.
func AppendRow(data []byte, values []string) []byte {
	data = binary.AppendUvarint(data, uint64(len(values)))
	for _, value := range values {
		data = append(binary.AppendUvarint(data, uint64(len(value))), value...)
	}
	return data
}

var errBadPack = errors.New("a pack of rows is damaged")

// OpenPack finds the rows in the bytes of a pack, which it keeps.
func OpenPack(data []byte) (Pack, error) {
	pack := Pack{data: data}
	for rest := data; len(rest) > 0; {
		pack.starts = append(pack.starts, uint32(len(data)-len(rest)))
		if rest = eachValue(rest, func([]byte) {}); rest == nil {
			return Pack{}, errBadPack
		}
	}
	return pack, nil
}

// eachValue visits the values of the first row, and returns what follows it, or nil if it is not whole.
func eachValue(data []byte, visit func([]byte)) []byte {
	count, n := binary.Uvarint(data)
	if n <= 0 {
		return nil
	}
	for data = data[n:]; count > 0; count-- {
		size, n := binary.Uvarint(data)
		if n <= 0 || size > uint64(len(data)-n) {
			return nil
		}
		visit(data[n : n+int(size)])
		data = data[n+int(size):]
	}
	return data
}

// Row returns the values of the nth row.
func (p Pack) Row(n int) (values []string, err error) {
	if n >= len(p.starts) {
		return nil, errBadPack
	}
	eachValue(p.data[p.starts[n]:], func(value []byte) { values = append(values, string(value)) })
	return values, nil
}
