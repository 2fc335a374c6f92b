package state

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"

	"scaler/queue/sweep"
)

// Two more states, which users see as others.
const (
	doomed  = sweep.Blocked + 1 + iota // cancelled, for as long as what it waits for has failed
	doubted                            // blocked, until a verdict on the node that it failed on
)

func public(state sweep.State) sweep.State {
	switch state {
	case doomed:
		return sweep.Cancelled
	case doubted:
		return sweep.Blocked
	}
	return state
}

// tally counts tasks by state.
type tally [doubted + 1]int

func (t *tally) public() (counts sweep.Counts) {
	for state, n := range t {
		counts[public(sweep.State(state))] += n
	}
	return counts
}

// task packs what is kept in memory for each task into eight bytes.
type task uint64

const (
	stateBits   = 3
	attemptBits = 21
)

func newTask(state sweep.State, attempts int, record uint64) task {
	return task(record<<(stateBits+attemptBits) | uint64(attempts)<<stateBits | uint64(state))
}

func (t task) state() sweep.State { return sweep.State(t & (1<<stateBits - 1)) }
func (t task) attempts() int      { return int(t >> stateBits & (1<<attemptBits - 1)) }

// record is the ledger batch that holds the task's latest result.
func (t task) record() uint64 { return uint64(t >> (stateBits + attemptBits)) }

func (t task) with(state sweep.State) task { return newTask(state, t.attempts(), t.record()) }

const pageSize = 4096

// page is a run of tasks. Until one differs from the rest, they all equal shared and take no memory.
type page struct {
	tasks  []task
	shared task
	size   int
	counts tally
}

// stateSet is a set of states.
type stateSet uint8

func statesOf(states ...sweep.State) (set stateSet) {
	for _, state := range states {
		set |= 1 << state
	}
	return set
}

func (s stateSet) has(state sweep.State) bool { return s&(1<<state) != 0 }

func (s stateSet) count(counts *tally) (n int) {
	for state, count := range counts {
		if s.has(sweep.State(state)) {
			n += count
		}
	}
	return n
}

// table holds a sweep's tasks by position.
type table struct {
	pages  []page
	counts tally
}

func (t *table) size() int { return t.counts.public().Total() }

// grow adds blocked tasks.
func (t *table) grow(n int) {
	t.counts[sweep.Blocked] += n
	for fresh := newTask(sweep.Blocked, 0, 0); n > 0; {
		if len(t.pages) == 0 || t.pages[len(t.pages)-1].size == pageSize {
			t.pages = append(t.pages, page{shared: fresh})
		}
		last := &t.pages[len(t.pages)-1]
		added := min(n, pageSize-last.size)
		if last.tasks != nil || last.shared != fresh {
			last.separate()
			last.tasks = append(last.tasks, slices.Repeat([]task{fresh}, added)...)
		}
		last.size += added
		last.counts[sweep.Blocked] += added
		n -= added
	}
}

func (p *page) separate() {
	if p.tasks == nil {
		p.tasks = make([]task, p.size)
		for i := range p.tasks {
			p.tasks[i] = p.shared
		}
	}
}

func (t *table) separate(position int) { t.pages[position/pageSize].separate() }

func (t *table) get(position int) task {
	p := &t.pages[position/pageSize]
	if p.tasks == nil {
		return p.shared
	}
	return p.tasks[position%pageSize]
}

func (t *table) set(position int, to task) {
	p := &t.pages[position/pageSize]
	p.separate()
	t.recount(position, p.tasks[position%pageSize].state(), to.state(), 1)
	p.tasks[position%pageSize] = to
}

func (t *table) recount(position int, from, to sweep.State, n int) {
	for _, counts := range []*tally{&t.counts, &t.pages[position/pageSize].counts} {
		counts[from] -= n
		counts[to] += n
	}
}

// find returns the first position in the span whose state is in the set, or else the span's end.
func (t *table) find(span sweep.Span, states stateSet) int {
	for position := span.First; position < span.End; {
		pageEnd := min(span.End, (position/pageSize+1)*pageSize)
		if states.count(&t.pages[position/pageSize].counts) > 0 {
			for ; position < pageEnd; position++ {
				if states.has(t.get(position).state()) {
					return position
				}
			}
		}
		position = pageEnd
	}
	return span.End
}

// move gives a new state to the tasks in the span whose state is in the set, and tells moved of each run.
func (t *table) move(span sweep.Span, from stateSet, to sweep.State, moved func(run sweep.Span, from, to sweep.State)) {
	for span.First = t.find(span, from); span.First < span.End; span.First = t.find(span, from) {
		p, run, was := &t.pages[span.First/pageSize], sweep.One(span.First), t.get(span.First)
		if p.tasks == nil && span.First%pageSize == 0 && span.First+p.size <= span.End {
			t.recount(span.First, was.state(), to, p.size)
			p.shared, run.End = was.with(to), span.First+p.size
		} else {
			t.set(span.First, was.with(to))
		}
		moved(run, was.state(), to)
		span.First = run.End
	}
}

// runsOf visits the tasks in a state, a page at once where all of it is alike.
func (t *table) runsOf(state sweep.State, visit func(sweep.Span)) {
	for rest := (sweep.Span{End: t.size()}); ; {
		if rest.First = t.find(rest, statesOf(state)); rest.First == rest.End {
			return
		}
		run := sweep.One(rest.First)
		if p := &t.pages[rest.First/pageSize]; p.tasks == nil {
			run.End = rest.First + p.size
		}
		visit(run)
		rest.First = run.End
	}
}

// MarshalBinary writes each run of equal tasks as its length and its difference from the run before, in varints.
func (t *table) MarshalBinary() (data []byte, err error) {
	var last task
	write := func(n int, value task) {
		data, last = binary.AppendVarint(binary.AppendUvarint(data, uint64(n)), int64(value-last)), value
	}
	for _, p := range t.pages {
		if p.tasks == nil {
			write(p.size, p.shared)
		}
		for first, end := 0, 0; first < len(p.tasks); first = end {
			for end < len(p.tasks) && p.tasks[end] == p.tasks[first] {
				end++
			}
			write(end-first, p.tasks[first])
		}
	}
	return data, nil
}

// UnmarshalBinary reads what MarshalBinary wrote, where no run straddles two pages.
func (t *table) UnmarshalBinary(data []byte) error {
	var value task
	for reader := bytes.NewReader(data); reader.Len() > 0; {
		length, lengthErr := binary.ReadUvarint(reader)
		change, changeErr := binary.ReadVarint(reader)
		if value += task(change); len(t.pages) == 0 || t.pages[len(t.pages)-1].size == pageSize {
			t.pages = append(t.pages, page{shared: value})
		}
		p, n := &t.pages[len(t.pages)-1], int(length)
		if lengthErr != nil || changeErr != nil || length == 0 || length > uint64(pageSize-p.size) {
			return errors.New("a table of tasks is malformed")
		}
		if p.size > 0 {
			p.separate()
			for p.tasks = slices.Grow(p.tasks, pageSize-p.size); len(p.tasks) < p.size+n; {
				p.tasks = append(p.tasks, value)
			}
		}
		p.size, p.counts[value.state()], t.counts[value.state()] = p.size+n, p.counts[value.state()]+n, t.counts[value.state()]+n
	}
	return nil
}
