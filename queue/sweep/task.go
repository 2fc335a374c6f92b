package sweep

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// State is where a task stands.
type State uint8

// The states. A task starts as Queued and ends as Done, Failed or Cancelled.
const (
	Queued State = iota
	Running
	Done
	Failed
	Cancelled
	Blocked
)

var stateNames = []string{"queued", "running", "done", "failed", "cancelled", "blocked"}

func (s State) String() string { return stateNames[s] }

// Finished reports whether only a retry would run the task again.
func (s State) Finished() bool { return s == Done || s == Failed || s == Cancelled }

// ParseState reads a state's name.
func ParseState(name string) (State, error) {
	i := slices.Index(stateNames, strings.ToLower(name))
	if i < 0 {
		return 0, fmt.Errorf("%q is not a task state: use %s", name, strings.Join(stateNames, ", "))
	}
	return State(i), nil
}

// Counts holds the number of tasks in each State.
type Counts [Blocked + 1]int

// Total is the number of tasks.
func (c Counts) Total() int { return c.Unfinished() + c.Finished() }

// Finished is the number of tasks that have an outcome.
func (c Counts) Finished() int { return c[Done] + c[Failed] + c[Cancelled] }

// Unfinished is the number of tasks that have no outcome yet.
func (c Counts) Unfinished() int { return c[Blocked] + c[Queued] + c[Running] }

// Ending is how an attempt ended.
type Ending uint8

// The endings.
const (
	Succeeded   Ending = iota
	Errored            // it could not start, exited with an error, crashed or ran past its time limit
	Overflowed         // it printed more than may be kept, or took more memory than it may
	Killed             // the server asked for it to stop
	Lost               // its pilot vanished
	OutOfTime          // its pilot reached its walltime
	Interrupted        // its pilot was preempted or shut down
	Evicted            // its pilot ran short of memory
	Requeued           // it asked to be continued
	NodeFault          // it failed on a node that has been set aside
)

// Result is the end of one attempt. The pilot reports it, and the server fills in the fields from Next on.
type Result struct {
	Task    int           `cbor:"1,keyasint"` // position in the sweep
	Attempt int           `cbor:"2,keyasint"` // from 1
	Ending  Ending        `cbor:"3,keyasint,omitempty"`
	Exit    int           `cbor:"4,keyasint,omitempty"` // as a shell gives it: 128+N for signal N
	Reason  string        `cbor:"5,keyasint,omitempty"` // empty when Exit says it all
	Runtime time.Duration `cbor:"6,keyasint,omitempty"`
	PeakMem int64         `cbor:"7,keyasint,omitempty"` // zero: too small to measure

	Next     State  `cbor:"8,keyasint"`            // the task's state afterwards; Blocked until a verdict on its node
	Output   uint64 `cbor:"9,keyasint,omitempty"`  // the pack that holds the last piece of output
	Previous uint64 `cbor:"10,keyasint,omitempty"` // the batch that holds the task's previous result
	// NextMem is what an evicted task books from now on.
	NextMem int64 `cbor:"11,keyasint,omitempty"`
	// Continues says that earlier attempts did part of the work.
	Continues bool `cbor:"12,keyasint,omitempty"`
	// Value is what a call returned or raised, if that is small. The server stores any other as the last piece of output.
	Value []byte `cbor:"13,keyasint,omitempty"`
	// CPU is the processor time of a command that ran for a second or more.
	CPU time.Duration `cbor:"14,keyasint,omitempty"`
}

// Why says in words why the attempt did not succeed, or nothing if it did.
func (r Result) Why() string {
	if r.Reason == "" && r.Exit != 0 {
		return fmt.Sprintf("exit code %d", r.Exit)
	}
	return r.Reason
}

// Span is a run of task positions, from First up to but not including End.
type Span struct {
	_          struct{} `cbor:",toarray"`
	First, End int
}

// Spans is a set of task positions, in ascending order.
type Spans []Span

// Add appends a position above all those already there.
func (s Spans) Add(position int) Spans {
	if last := len(s) - 1; last >= 0 && s[last].End == position {
		s[last].End++
		return s
	}
	return append(s, Span{First: position, End: position + 1})
}

// Count is the number of positions.
func (s Spans) Count() (n int) {
	for _, span := range s {
		n += span.End - span.First
	}
	return n
}

// All yields each position.
func (s Spans) All(yield func(int) bool) {
	for _, span := range s {
		for position := span.First; position < span.End; position++ {
			if !yield(position) {
				return
			}
		}
	}
}

// Has reports whether the set holds the position.
func (s Spans) Has(position int) bool {
	i, _ := slices.BinarySearchFunc(s, position+1, func(span Span, end int) int { return span.End - end })
	return i < len(s) && s[i].First <= position
}

// One is the span of a single position.
func One(position int) Span { return Span{First: position, End: position + 1} }
