package state

import (
	"fmt"
	"sync"
	"time"

	"scaler/internal/units"
	"scaler/queue/ledger"
	"scaler/queue/placement"
	"scaler/queue/sweep"
)

const (
	// A sweep that has only failed is paused once its failures have cost this much core time.
	failureBudget = 10 * time.Hour
	// Interruptions are free, but a task that signals its own pilot must not go round for ever.
	maxInterruptions = 100
	// A value up to smallValue bytes stays in its result, which spares a sync and a read.
	smallValue = 128
)

// recordResults decides what becomes of tasks whose attempts have ended. It keeps the results.
func (s *State) recordResults(lease *leaseState, results []sweep.Result) {
	sw := lease.sweep
	accepted := results[:0]
	mayBlame := sync.OnceValue(func() bool { return s.mayBlame(lease) })
	for _, result := range results {
		held := lease.held(result.Task)
		if held == nil {
			continue
		}
		if len(result.Value) > smallValue {
			if !sw.removed {
				s.storePiece(lease, held, ledger.Piece{Value: result.Value})
			}
			result.Value = nil
		}
		result.Attempt, result.Output, result.Previous = held.attempt, held.output, sw.tasks.get(result.Task).record()
		if held.void {
			result.Next, result.Reason = sweep.Cancelled, "cancelled"
		} else {
			s.judge(lease, &result, mayBlame)
		}
		accepted = append(accepted, result)
	}
	if len(accepted) > 0 {
		s.write(ledger.Record{Results: &ledger.Results{Lease: lease.id, Sweep: sw.id, Where: lease.pilot.where(), Results: accepted}})
		s.reviewNodes(sw)
		s.pauseIfFailing(sw)
	}
}

func (s *State) judge(lease *leaseState, result *sweep.Result, mayBlame func() bool) {
	sw := lease.sweep
	limits, spent := &sw.terms.Limits, sw.history(result.Task)
	result.Next, result.Continues = sweep.Failed, spent.continuations > 0
	if result.Ending == sweep.Errored && limits.Reruns > 0 && s.isBad(lease.pilot.Site()) {
		result.Ending, result.Reason = sweep.NodeFault, result.Why()+", on a node that has been set aside"
	}
	if result.Ending == sweep.Evicted && lease.needs.Size.Mem == 0 {
		if result.NextMem = s.moreMemory(lease, result.Task, result.PeakMem); result.NextMem == 0 {
			result.Reason += "; no node that it may use has more"
			return
		}
	}
	switch {
	case result.Ending == sweep.Succeeded:
		result.Next = sweep.Done
	case result.Ending == sweep.Overflowed: // another attempt would take as much again
	case result.Ending == sweep.Errored:
		if result.Next = sw.afterFailure(result.Task); spent.accuses == nil && mayBlame() {
			result.Next = sweep.Blocked
		}
	case result.Ending == sweep.Requeued:
		if result.Next = sweep.Queued; spent.continuations >= sweep.MaxRepeats {
			result.Next, result.Reason = sweep.Failed, fmt.Sprintf("%s, as it has %d times before", result.Reason, sweep.MaxRepeats)
		}
	case limits.Reruns == 0:
		result.Reason += "; --reruns 0 forbids running it again"
	case result.Ending == sweep.Lost && spent.reruns >= limits.Reruns:
		result.Reason += fmt.Sprintf("; it has had its %s (--reruns)", units.Count(limits.Reruns, "rerun"))
	case result.Ending == sweep.OutOfTime && lease.pilot.Cut == ledger.Uncut && outlasts(lease.pilot.Life, result.Runtime, spent.cutAfter):
		result.Reason += "; raise --walltime, or let it continue on another with --checkpoint-signal"
	case spent.interruptions >= maxInterruptions:
		result.Reason += fmt.Sprintf("; it has been interrupted %d times", maxInterruptions)
	default:
		result.Next = sweep.Queued
	}
}

// company is how many suspects may share a pilot with a task that has lost so many, the last with
// that many slots. One loss is chance. After more, those lost together are kept further and further
// apart, so that a task which kills its pilots is alone among them for its last rerun.
func company(losses, reruns, slots int) int {
	switch {
	case losses >= reruns:
		return 1
	case losses == 1:
		return 0
	}
	return max(1, slots>>(2*(losses-1)))
}

// afterFailure is the state of a task that has failed by its own fault.
func (sw *sweepState) afterFailure(position int) sweep.State {
	if sw.history(position).retries < sw.terms.Limits.Retries {
		return sweep.Queued
	}
	return sweep.Failed
}

// outlasts reports whether a task that was cut off has shown that it needs more than a pilot's
// life: it has had all of one, or twice as much as placement can promise.
func outlasts(life, ran, ranBefore time.Duration) bool {
	share := func(d time.Duration) float64 { return float64(d) / float64(life) }
	return share(ran) >= 0.97 || share(min(ran, ranBefore)) >= 1-1.5*placement.FreshShare
}

func (s *State) pauseIfFailing(sw *sweepState) {
	if sw.hold.Hold != sweep.Released || sw.tasks.counts[sweep.Queued]+sw.tasks.counts[sweep.Blocked] == 0 {
		return
	}
	var reason string
	switch limit := sw.terms.Limits.MaxFailures; {
	case limit > 0 && sw.failures >= limit:
		reason = units.Count(sw.failures, "task") + " failed (--max-failures)"
	case limit == 0 && sw.tasks.counts[sweep.Done] == 0 && sw.failedCores >= failureBudget:
		reason = fmt.Sprintf("it has only failed, for %.0f core-hours (--max-failures)", sw.failedCores.Hours())
	default:
		return
	}
	s.setHold(sw, sweep.Failing, reason)
}
