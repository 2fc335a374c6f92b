package state

import (
	"errors"
	"fmt"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"scaler/queue/ledger"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

// maxRehomings bounds how often a --same-node pair starts over, whatever ended its pilots.
const maxRehomings = 10

// relations are the sweeps that a sweep waits for, and those that wait for it.
type relations struct {
	after      ledger.After
	all, each  []*sweepState
	dependants []*sweepState
	// touched lists the tasks whose prospect has changed since the dependants last heard, and
	// promised is the prospect of the whole sweep as they last heard it.
	touched  []sweep.Span
	promised sweep.State
	// stranded has the followers that were cancelled for want of their node.
	stranded roaring.Bitmap
}

// prospect is the state of a task that waits for one in the given state.
func prospect(state sweep.State) sweep.State {
	switch public(state) {
	case sweep.Done:
		return sweep.Queued
	case sweep.Failed, sweep.Cancelled:
		return doomed
	}
	return sweep.Blocked
}

// worse returns the bleaker of two prospects, which the numbering of states puts last.
func worse(a, b sweep.State) sweep.State { return max(a, b) }

// prospect is the state of a task that waits for the whole sweep.
func (sw *sweepState) prospect() (worst sweep.State) {
	for state, n := range sw.tasks.counts {
		if n > 0 {
			worst = worse(worst, prospect(sweep.State(state)))
		}
	}
	return worst
}

func (s *State) applyRelations(sw *sweepState, after ledger.After) {
	link := func(ids []int) (sweeps []*sweepState) {
		for _, id := range ids {
			first := s.sweeps[id]
			if sweeps, first.promised = append(sweeps, first), first.prospect(); !slices.Contains(first.dependants, sw) {
				first.dependants = append(first.dependants, sw)
			}
		}
		return sweeps
	}
	sw.after, sw.all, sw.each = after, link(after.All), link(after.Each)
}

// twin returns the position in another sweep of the task with the same index.
func (sw *sweepState) twin(position int, other *sweepState) (int, bool) {
	return other.rows.Position(sw.rows.Index(position))
}

var unstarted = statesOf(sweep.Queued, sweep.Blocked, doomed)

// reconsider blocks, queues or dooms the span's unstarted tasks, by how those that they wait for stand.
func (sw *sweepState) reconsider(span sweep.Span) {
	common, alike := sweep.Queued, true
	for _, first := range sw.all {
		common = worse(common, first.prospect())
	}
	for _, first := range sw.each {
		alike = alike && first.tasks.counts.public().Unfinished() == first.tasks.size() && len(sw.notes) == 0
	}
	if alike {
		if len(sw.each) > 0 {
			common = worse(common, sweep.Blocked)
		}
		sw.move(span, unstarted, common)
		return
	}
	for span.First = sw.tasks.find(span, unstarted); span.First < span.End; span.First = sw.tasks.find(span, unstarted) {
		sw.setState(span.First, worse(common, sw.ownProspect(span.First)))
		span.First++
	}
}

// ownProspect is what a task's twins make of it. A follower with no node to follow to has its twin run again.
func (sw *sweepState) ownProspect(position int) (worst sweep.State) {
	if sw.history(position).home != nil {
		return sweep.Queued
	}
	for _, first := range sw.each {
		twin, _ := sw.twin(position, first) // submission has made sure that there is one
		if sw.after.SameNode && first.tasks.get(twin).state() == sweep.Done {
			if first.removed || first.crippled {
				return doomed
			}
			first.setState(twin, sweep.Blocked)
			first.reconsider(sweep.One(twin))
		}
		worst = worse(worst, prospect(first.tasks.get(twin).state()))
	}
	return worst
}

// tellDependants passes changes on, and returns the sweeps that may have changed in turn.
func (sw *sweepState) tellDependants() (affected []*sweepState) {
	if len(sw.touched) == 0 {
		return nil
	}
	touched, was := sw.touched, sw.promised
	sw.touched, sw.promised = nil, sw.prospect()
	for _, next := range sw.dependants {
		if was != sw.promised && slices.Contains(next.all, sw) {
			next.reconsider(sweep.Span{End: next.tasks.size()})
		} else if slices.Contains(next.each, sw) {
			for position := range sweep.Spans(touched).All {
				if twin, found := sw.twin(position, next); found {
					next.reconsider(sweep.One(twin))
				}
			}
		}
	}
	return sw.dependants
}

// leader is the sweep whose nodes this one must follow to, if there is one.
func (sw *sweepState) leader() *sweepState {
	if !sw.after.SameNode {
		return nil
	}
	return sw.each[0]
}

// followers yields the unfinished sweeps that must run where this one has, directly or through others.
func (sw *sweepState) followers(yield func(*sweepState) bool) {
	for _, next := range sw.dependants {
		if next.leader() != sw {
			continue
		}
		if next.unfinished() > 0 && !yield(next) {
			return
		}
		for later := range next.followers {
			if !yield(later) {
				return
			}
		}
	}
}

// bindFollowers ties the tasks that follow one which has just succeeded to its pilot.
func (sw *sweepState) bindFollowers(position int, pilot *pilotState) {
	for _, next := range sw.dependants {
		if next.leader() != sw {
			continue
		}
		if twin, found := sw.twin(position, next); found && next.tasks.get(twin).state() == sweep.Blocked {
			next.note(twin).home = pilot
			pilot.followers[taskRef{next, twin}] = true
		}
	}
}

func (sw *sweepState) leaveHome(position int) {
	if n := sw.notes[position]; n.home != nil {
		delete(n.home.followers, taskRef{sw, position})
		n.home = nil
	}
}

// startOver unties a follower from its pilot. Unless that is forbidden, its twin then runs again.
func (sw *sweepState) startOver(position int) {
	sw.setState(position, sweep.Blocked)
	sw.leaveHome(position)
	n := sw.notes[position]
	n.rehomings++
	for first := sw.leader(); first != nil; first = first.leader() {
		if first.terms.Limits.Reruns == 0 || n.rehomings > maxRehomings {
			sw.setState(position, sweep.Cancelled)
			sw.stranded.AddInt(position)
			return
		}
	}
	sw.reconsider(sweep.One(position))
}

// handle is how a user names the sweep.
func (sw *sweepState) handle() string { return wire.Sweep{ID: sw.id, Spec: sw.spec}.Handle() }

// explain says why a task is blocked or cancelled, if that is not the user's doing.
func (sw *sweepState) explain(position int) string {
	state := sw.tasks.get(position).state()
	switch {
	case state == doubted:
		return "it failed on " + sw.notes[position].accuses.site + ", which may be at fault"
	case state == sweep.Cancelled && sw.stranded.ContainsInt(position):
		return fmt.Sprintf("it lost the node that it shares with sweep %s, and may not start over (again)", sw.leader().handle())
	case state == sweep.Failed && sw.lost.ContainsInt(position):
		return "its result was lost when the state directory was damaged"
	case state != sweep.Blocked && state != doomed:
		return ""
	}
	for _, first := range sw.all {
		switch {
		case first.prospect() != state:
		case state == doomed:
			return fmt.Sprintf("sweep %s, which it waits for, has failed or cancelled tasks", first.handle())
		default:
			return "it waits for sweep " + first.handle()
		}
	}
	for _, first := range sw.each {
		twin, _ := sw.twin(position, first)
		name, stands := fmt.Sprintf("%s:%d", first.handle(), sw.rows.Index(position)), first.tasks.get(twin).state()
		switch {
		case prospect(stands) != state:
		case state == doomed:
			return fmt.Sprintf("task %s, which it waits for, is %s", name, public(stands))
		default:
			return "it waits for task " + name
		}
	}
	return "the sweep that it follows was removed"
}

// checkAfter finds the sweeps that a submission waits for. The rows are those that it adds.
func (s *State) checkAfter(request wire.After, rows sweep.Rows, existing *sweepState) (after ledger.After, err error) {
	ids := func(names []string) (found []int) {
		for _, name := range names {
			first, unknown := s.find(name)
			if err = errors.Join(err, unknown); unknown == nil {
				found = append(found, first.id)
			}
		}
		return slices.Compact(slices.Sorted(slices.Values(found)))
	}
	after = ledger.After{All: ids(request.All), Each: ids(request.Each), SameNode: request.SameNode}
	switch {
	case err != nil:
		return after, err
	case after.SameNode && (len(after.Each) != 1 || len(after.All) > 0):
		return after, errors.New("--same-node needs exactly one --after-each, and no --after: give that to the first sweep")
	case existing != nil && len(after.All)+len(after.Each) > 0 &&
		(!slices.Equal(after.All, existing.after.All) || !slices.Equal(after.Each, existing.after.Each) || after.SameNode != existing.after.SameNode):
		return after, fmt.Errorf("sweep %s exists, and waits for other sweeps than these: choose another --name, or delete it with `scaler rm %[1]s`", existing.handle())
	}
	each := make([]*sweepState, len(after.Each))
	for i, id := range after.Each {
		each[i] = s.sweeps[id]
	}
	if existing != nil {
		after, each = existing.after, existing.each
	}
	for _, first := range each {
		if err := first.checkFollowable(rows, after.SameNode); err != nil {
			return after, err
		}
	}
	return after, nil
}

func (sw *sweepState) checkFollowable(rows sweep.Rows, sameNode bool) error {
	if index, lacks := sw.rows.Lacks(rows); lacks {
		return fmt.Errorf("--after-each pairs tasks by index, and sweep %s has no task %d: its first is %d and its last is %d",
			sw.handle(), index, sw.rows.Index(0), sw.rows.Index(sw.rows.Count()-1))
	}
	started, rest := statesOf(sweep.Running, sweep.Done), sweep.Span{End: sw.tasks.size()}
	for ; sameNode; rest.First++ {
		if rest.First = sw.tasks.find(rest, started); rest.First == rest.End {
			break
		}
		if _, followed := rows.Position(sw.rows.Index(rest.First)); followed {
			return fmt.Errorf("it is too late for --same-node: task %s:%d has started, on a node that was not chosen or kept for a follower. "+
				"Submit the first sweep with --paused, then this one, and then resume the first", sw.handle(), sw.rows.Index(rest.First))
		}
	}
	return nil
}
