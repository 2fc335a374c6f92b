package state

import (
	"math/bits"
	"slices"
	"time"

	"github.com/RoaringBitmap/roaring/v2"

	"scaler/queue/placement"
	"scaler/queue/sweep"
)

// queues sort a sweep's queued tasks by what they need, so that dispatch costs nothing for each task
// that waits. Every change of a task's state goes through set or move, which keep them in step.
type queues struct {
	classes sweep.Classes
	needs   []sweep.Needs // by class
	byClass []*queue
	// apart has the tasks that their history sets apart from their class, by ascending id.
	apart  []*queue
	byKind map[kindKey]*queue
	lastID int
	// notes has an entry only for an unfinished task that has a history.
	notes map[int]*note
	// grew says that a task has been queued since dispatch last looked.
	grew bool
}

type queue struct {
	kindKey
	id    int
	tasks roaring.Bitmap
	count int

	// Where its tasks may run and what they book, as worked out in that epoch for that much learned memory.
	pools   placement.PoolSet
	booked  sweep.Size
	epoch   int
	learned int64
}

type kindKey struct {
	class   int
	mem     int64
	runtime time.Duration
	home    *pilotState
	avoid   string
	company int
}

// note is what a task's earlier attempts have used up, and what they have shown.
type note struct {
	retries, reruns, interruptions, continuations, rehomings int

	cutAfter time.Duration // how long it had run when a walltime last ended it
	ran      time.Duration // by the attempts that the next one continues
	mem      int64         // what it books since an eviction
	company  int           // how many like it may share its pilot, once it has lost several
	home     *pilotState   // where the task that it follows ran
	accuses  *fortune      // the node whose fault its last failure may be
	queue    *queue        // where it waits, if apart
}

func (sw *sweepState) note(position int) *note {
	if sw.notes[position] == nil {
		sw.tasks.separate(position) // so a page that moves as a whole has no notes
		sw.notes[position] = new(note)
	}
	return sw.notes[position]
}

// history returns a copy of a task's note, which is empty if it has none.
func (sw *sweepState) history(position int) note {
	if n := sw.notes[position]; n != nil {
		return *n
	}
	return note{}
}

// roundUp keeps four significant bits, so that nearly equal needs share a queue and a lane.
func roundUp[T ~int64](n T) T {
	step := T(1) << max(0, bits.Len64(uint64(n))-4)
	return (n + step - 1) / step * step
}

func (sw *sweepState) set(position int, to task) {
	from := sw.tasks.get(position).state()
	sw.tasks.set(position, to)
	sw.moved(sweep.One(position), from, to.state())
}

func (sw *sweepState) setState(position int, to sweep.State) {
	sw.set(position, sw.tasks.get(position).with(to))
}

// move gives a new state to the tasks in the span whose state is in the set.
func (sw *sweepState) move(span sweep.Span, from stateSet, to sweep.State) {
	sw.tasks.move(span, from&^statesOf(to), to, sw.moved)
}

func (sw *sweepState) moved(span sweep.Span, from, to sweep.State) {
	if from == to {
		return
	}
	if from == sweep.Queued {
		sw.dequeue(span)
	}
	if to == sweep.Queued {
		sw.enqueue(span)
	}
	if n := sw.notes[span.First]; n != nil && public(to).Finished() {
		sw.leaveHome(span.First)
		sw.dropAccusation(span.First)
		delete(sw.notes, span.First)
	}
	if len(sw.dependants) > 0 && prospect(from) != prospect(to) {
		sw.touched = append(sw.touched, span)
	}
}

// eachRun splits a span into runs of one class.
func (sw *sweepState) eachRun(span sweep.Span, visit func(q *queue, first, end uint64)) {
	for first := span.First; first < span.End; {
		class, end := sw.classes.Of(first), first+1
		if sw.classes.ByRow == nil {
			end = span.End
		}
		for end < span.End && sw.classes.Of(end) == class {
			end++
		}
		visit(sw.byClass[class], uint64(first), uint64(end))
		first = end
	}
}

func (q *queue) add(first, end uint64) {
	if q.count += int(end - first); end == first+1 {
		q.tasks.Add(uint32(first))
	} else {
		q.tasks.AddRange(first, end)
	}
}

func (q *queue) remove(first, end uint64) {
	if q.count -= int(end - first); end == first+1 {
		q.tasks.Remove(uint32(first))
	} else {
		q.tasks.RemoveRange(first, end)
	}
}

func (sw *sweepState) enqueue(span sweep.Span) {
	sw.grew = true
	if n := sw.notes[span.First]; n != nil {
		// A task that was cut off asks for twice what it had, which soon leads it to a new pilot.
		key := kindKey{mem: n.mem, runtime: roundUp(2 * n.cutAfter), home: n.home, company: n.company}
		if n.accuses != nil {
			key.avoid = n.accuses.site
		}
		if key != (kindKey{}) {
			key.class = sw.classes.Of(span.First)
			n.queue = sw.queueApart(key)
			n.queue.add(uint64(span.First), uint64(span.End))
			return
		}
	}
	sw.eachRun(span, (*queue).add)
}

func (sw *sweepState) queueApart(key kindKey) *queue {
	if sw.byKind[key] == nil {
		sw.lastID--
		sw.byKind[key] = &queue{kindKey: key, id: sw.lastID}
		sw.apart = slices.Insert(sw.apart, 0, sw.byKind[key])
	}
	return sw.byKind[key]
}

func (sw *sweepState) dequeue(span sweep.Span) {
	n := sw.notes[span.First]
	if n == nil || n.queue == nil {
		sw.eachRun(span, (*queue).remove)
		return
	}
	if n.queue.remove(uint64(span.First), uint64(span.End)); n.queue.count == 0 {
		delete(sw.byKind, n.queue.kindKey)
		sw.apart = slices.DeleteFunc(sw.apart, func(q *queue) bool { return q == n.queue })
	}
	n.queue = nil
}

// setClasses replaces the needs that rows carry. They must cover every row.
func (sw *sweepState) setClasses(classes sweep.Classes) {
	if sw.byClass != nil && sw.classes.ByRow == nil && classes.ByRow == nil {
		return
	}
	all := sweep.Span{End: sw.tasks.size()}
	sw.move(all, statesOf(sweep.Queued), sweep.Blocked)
	sw.classes = classes
	sw.openQueues()
}

func (sw *sweepState) openQueues() {
	sw.byClass = make([]*queue, max(1, len(sw.classes.Needs)))
	for class := range sw.byClass {
		sw.byClass[class] = &queue{id: class, kindKey: kindKey{class: class}}
	}
	sw.classSlots = append(sw.classSlots, make([]int, max(0, len(sw.byClass)-len(sw.classSlots)))...)
}

// waiting yields the queues that have tasks, by ascending id.
func (sw *sweepState) waiting(yield func(*queue) bool) {
	for _, list := range [][]*queue{sw.apart, sw.byClass} {
		for _, q := range list {
			if q.count > 0 && !yield(q) {
				return
			}
		}
	}
}

func (sw *sweepState) queue(id int) *queue {
	if id >= 0 {
		return sw.byClass[id]
	}
	i, _ := slices.BinarySearchFunc(sw.apart, id, func(q *queue, id int) int { return q.id - id })
	return sw.apart[i]
}

// first returns the n lowest positions, so tasks that run again go before new ones.
func (q *queue) first(n int) (spans sweep.Spans) {
	if n == 1 {
		return sweep.Spans{sweep.One(int(q.tasks.Minimum()))}
	}
	for positions := q.tasks.Iterator(); n > 0; n-- {
		spans = spans.Add(int(positions.Next()))
	}
	return spans
}
