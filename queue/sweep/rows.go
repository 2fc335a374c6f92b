package sweep

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Rows are a sweep's parameter rows. A task's position is its place among them, from 0; its index
// is the number that users see. A range or a grid is one segment however many tasks it has.
type Rows []Segment

// Segment is a run of rows of one kind: indexes alone, a grid, or a stored pack of values.
type Segment struct {
	Start int `cbor:"1,keyasint"` // position of the first row
	Count int `cbor:"2,keyasint"`
	Index int `cbor:"3,keyasint"` // index of the first row
	Step  int `cbor:"4,keyasint"`

	Grid []Axis `cbor:"5,keyasint,omitempty"` // the last axis varies fastest
	Pack uint64 `cbor:"6,keyasint,omitempty"`
	// Widest is the size in bytes of the largest row.
	Widest int `cbor:"7,keyasint,omitempty"`
}

// Axis is one parameter of a grid: Values, or else Count numbers from From, in units of 10^-Decimals.
type Axis struct {
	Values   []string `cbor:"1,keyasint,omitempty"`
	Count    int      `cbor:"2,keyasint"`
	From     int64    `cbor:"3,keyasint,omitempty"`
	Step     int64    `cbor:"4,keyasint,omitempty"`
	Decimals int      `cbor:"5,keyasint,omitempty"`
	Digits   int      `cbor:"6,keyasint,omitempty"` // least number of digits before the point
}

// Value returns the axis's nth value. Integer arithmetic keeps 0.3 from becoming 0.30000000000000004.
func (a Axis) Value(n int) string {
	if a.Values != nil {
		return a.Values[n]
	}
	number, sign := a.From+int64(n)*a.Step, ""
	if number < 0 {
		number, sign = -number, "-"
	}
	digits := fmt.Sprintf("%0*d", max(a.Digits, 1)+a.Decimals, number)
	if a.Decimals == 0 {
		return sign + digits
	}
	point := len(digits) - a.Decimals
	return sign + digits[:point] + "." + digits[point:]
}

// Count is the number of rows.
func (r Rows) Count() int {
	if len(r) == 0 {
		return 0
	}
	last := r[len(r)-1]
	return last.Start + last.Count
}

// Append adds segments after the last row. Without an Array's own indexes they go on counting.
func (r Rows) Append(array bool, segments ...Segment) Rows {
	for _, s := range segments {
		s.Start = r.Count()
		if !array {
			s.Index, s.Step = s.Start, 1
		}
		r = append(r, s)
	}
	return r
}

func (r Rows) locate(position int) (segment *Segment, offset int) {
	i, _ := slices.BinarySearchFunc(r, position+1, func(s Segment, end int) int { return s.Start + s.Count - end })
	return &r[i], position - r[i].Start
}

// Index returns the index of the task at a position.
func (r Rows) Index(position int) int {
	s, offset := r.locate(position)
	return s.Index + offset*s.Step
}

// Values returns the row at a position, calling load if it is in a pack.
func (r Rows) Values(position int, load func(uint64) (Pack, error)) ([]string, error) {
	s, offset := r.locate(position)
	if s.Pack != 0 {
		pack, err := load(s.Pack)
		if err != nil {
			return nil, err
		}
		return pack.Row(offset)
	}
	if s.Grid == nil {
		return nil, nil
	}
	values := make([]string, len(s.Grid))
	for i, axis := range slices.Backward(s.Grid) {
		values[i] = axis.Value(offset % axis.Count)
		offset /= axis.Count
	}
	return values, nil
}

// Range is the indexes First, First+Step, ... up to Last.
type Range struct{ First, Last, Step int }

func (r Range) String() string {
	if r.First == r.Last {
		return strconv.Itoa(r.First)
	}
	return fmt.Sprintf("%d-%d", r.First, r.Last)
}

// All returns every position.
func (r Rows) All() Spans { return Spans{{First: 0, End: r.Count()}} }

// Select returns the positions of the tasks whose index is in one of the ranges, which must ascend.
// No ranges select every task. Selecting none is an error.
func (r Rows) Select(ranges []Range) (Spans, error) {
	if len(ranges) == 0 {
		return r.All(), nil
	}
	var spans Spans
	for _, s := range r {
		for _, want := range ranges {
			if want.Last < s.Index {
				continue
			}
			first := max(0, (want.First-s.Index+s.Step-1)/s.Step)
			end := min(s.Count, (want.Last-s.Index)/s.Step+1)
			if want.Step == 1 && first < end {
				spans = append(spans, Span{First: s.Start + first, End: s.Start + end})
				continue
			}
			for offset := first; offset < end; offset++ {
				if (s.Index+offset*s.Step-want.First)%want.Step == 0 {
					spans = spans.Add(s.Start + offset)
				}
			}
		}
	}
	if len(r) == 0 {
		return nil, errors.New("the sweep has no tasks")
	} else if spans == nil {
		return nil, fmt.Errorf("the sweep has no task %s: its first is %d and its last is %d", ranges[0], r.Index(0), r.Index(r.Count()-1))
	}
	return spans, nil
}

// Position returns the position of the task with an index, if there is one.
func (r Rows) Position(index int) (position int, found bool) {
	if index >= 0 && index < r.Count() && r.Index(index) == index { // as it is in all but arrays
		return index, true
	}
	for _, s := range r {
		if offset := index - s.Index; offset >= 0 && offset%s.Step == 0 && offset/s.Step < s.Count {
			return s.Start + offset/s.Step, true
		}
	}
	return 0, false
}

// Lacks returns an index that other has and r has not, if there is one.
func (r Rows) Lacks(other Rows) (index int, found bool) {
	for _, s := range other {
		if slices.ContainsFunc(r, func(own Segment) bool { return own.Index == s.Index && own.Step == s.Step && own.Count >= s.Count }) {
			continue
		}
		for offset := range s.Count {
			if _, has := r.Position(s.Index + offset*s.Step); !has {
				return s.Index + offset*s.Step, true
			}
		}
	}
	return 0, false
}

// Text names the tasks at those positions by their indexes, as a selection does: "tasks 5-9,12".
func (r Rows) Text(positions Spans) string {
	var indexes Spans
	for position := range positions.All {
		indexes = indexes.Add(r.Index(position))
	}
	parts := make([]string, len(indexes))
	for i, span := range indexes {
		parts[i] = Range{First: span.First, Last: span.End - 1}.String()
	}
	if text := strings.Join(parts, ","); strings.ContainsAny(text, ",-") {
		return "tasks " + text
	}
	return "task " + parts[0]
}
