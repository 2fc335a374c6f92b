package state

import "scaler/queue/sweep"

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
	counts sweep.Counts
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

func (s stateSet) count(counts *sweep.Counts) (n int) {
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
	counts sweep.Counts
	// No task below this position is queued.
	firstQueued int
}

func (t *table) size() int { return t.counts.Total() }

// grow adds queued tasks.
func (t *table) grow(n int) {
	t.counts[sweep.Queued] += n
	for n > 0 {
		if len(t.pages) == 0 || t.pages[len(t.pages)-1].size == pageSize {
			t.pages = append(t.pages, page{})
		}
		last := &t.pages[len(t.pages)-1]
		added := min(n, pageSize-last.size)
		if last.tasks != nil || last.shared != 0 {
			last.separate()
			last.tasks = append(last.tasks, make([]task, added)...)
		}
		last.size += added
		last.counts[sweep.Queued] += added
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
	for _, counts := range []*sweep.Counts{&t.counts, &t.pages[position/pageSize].counts} {
		counts[from] -= n
		counts[to] += n
	}
	if to == sweep.Queued {
		t.firstQueued = min(t.firstQueued, position)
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

// move gives a new state to the tasks in the span whose state is in the set.
func (t *table) move(span sweep.Span, from stateSet, to sweep.State) {
	for span.First = t.find(span, from); span.First < span.End; span.First = t.find(span, from) {
		p := &t.pages[span.First/pageSize]
		if p.tasks == nil && span.First%pageSize == 0 && span.First+p.size <= span.End {
			t.recount(span.First, p.shared.state(), to, p.size)
			p.shared = p.shared.with(to)
			span.First += p.size
		} else {
			t.set(span.First, t.get(span.First).with(to))
			span.First++
		}
	}
}

// firstInQueue returns the n lowest queued positions, so tasks that run again go before new ones.
func (t *table) firstInQueue(n int) (spans sweep.Spans) {
	rest := sweep.Span{First: t.firstQueued, End: t.size()}
	t.firstQueued = t.find(rest, statesOf(sweep.Queued))
	for rest.First = t.firstQueued; n > 0; n-- {
		position := t.find(rest, statesOf(sweep.Queued))
		spans = spans.Add(position)
		rest.First = position + 1
	}
	return spans
}
