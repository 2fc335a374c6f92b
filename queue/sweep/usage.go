package sweep

import (
	"cmp"
	"math/bits"
	"slices"
)

// mostExtremes is how many of the slowest tasks, and of the largest, are remembered.
const mostExtremes = 5

// Usage is what a sweep's attempts have taken.
type Usage struct {
	// In core-seconds: its share of what pilots held, what its attempts booked, and the part of that which did not succeed.
	Held   float64 `cbor:"1,keyasint,omitempty"`
	Used   float64 `cbor:"2,keyasint,omitempty"`
	Wasted float64 `cbor:"3,keyasint,omitempty"`
	// CPU is the processor seconds of those attempts that report them, which ran for Timed seconds.
	CPU   float64 `cbor:"4,keyasint,omitempty"`
	Timed float64 `cbor:"5,keyasint,omitempty"`
	// Runtimes are of successes, in nanoseconds, and Peaks of all attempts that could be measured, in bytes.
	Runtimes Spread `cbor:"6,keyasint"`
	Peaks    Spread `cbor:"7,keyasint"`
}

// Add counts an attempt that ran on that many cores, and returns its core-seconds.
func (u *Usage) Add(result *Result, cores int) float64 {
	used := result.Runtime.Seconds() * float64(cores)
	if u.Used += used; result.Ending == Succeeded {
		u.Runtimes.add(result.Task, int64(result.Runtime))
	} else if result.Ending != Requeued {
		u.Wasted += used
	}
	if result.PeakMem > 0 {
		u.Peaks.add(result.Task, result.PeakMem)
	}
	if result.CPU > 0 {
		u.CPU, u.Timed = u.CPU+result.CPU.Seconds(), u.Timed+result.Runtime.Seconds()
	}
	return used
}

// Clone returns a copy that later attempts do not change.
func (u Usage) Clone() Usage {
	for _, spread := range []*Spread{&u.Runtimes, &u.Peaks} {
		spread.Counts, spread.Extremes = slices.Clone(spread.Counts), slices.Clone(spread.Extremes)
	}
	return u
}

// Spread is a histogram with four bins to each doubling, and the highest values.
type Spread struct {
	// Counts starts with bin First.
	First    int       `cbor:"1,keyasint,omitempty"`
	Counts   []int     `cbor:"2,keyasint,omitempty"`
	Extremes []Extreme `cbor:"3,keyasint,omitempty"` // the highest first
}

// Extreme is one task's value.
type Extreme struct {
	_        struct{} `cbor:",toarray"`
	Position int
	Value    int64
}

// binOf goes by the value's length in bits, and the two bits after the first.
func binOf(value int64) int {
	shift := bits.Len64(uint64(max(value, 4))) - 3
	return 4*shift + int(max(value, 4)>>shift) - 4
}

// Edge is the least value that Counts[i] counts.
func (s *Spread) Edge(i int) int64 { return int64(4+(s.First+i)%4) << ((s.First + i) / 4) }

func (s *Spread) add(position int, value int64) {
	bin := binOf(value)
	if s.Counts == nil {
		s.First = bin
	} else if bin < s.First {
		s.Counts, s.First = slices.Insert(s.Counts, 0, make([]int, s.First-bin)...), bin
	}
	for len(s.Counts) <= bin-s.First {
		s.Counts = append(s.Counts, 0)
	}
	s.Counts[bin-s.First]++
	if len(s.Extremes) < mostExtremes || value > s.Extremes[mostExtremes-1].Value {
		s.Extremes = append(s.Extremes, Extreme{Position: position, Value: value})
		slices.SortStableFunc(s.Extremes, func(a, b Extreme) int { return cmp.Compare(b.Value, a.Value) })
		s.Extremes = s.Extremes[:min(len(s.Extremes), mostExtremes)]
	}
}

// Most is the highest value, or zero if there is none.
func (s *Spread) Most() int64 {
	if len(s.Extremes) == 0 {
		return 0
	}
	return s.Extremes[0].Value
}

// Median is right to within an eighth.
func (s *Spread) Median() int64 {
	rest := 0
	for _, n := range s.Counts {
		rest += n
	}
	for i, half := 0, rest/2; i < len(s.Counts); i++ {
		if rest -= s.Counts[i]; rest <= half {
			return min((s.Edge(i)+s.Edge(i+1))/2, s.Most())
		}
	}
	return 0
}
