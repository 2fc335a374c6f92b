package state

import (
	"fmt"
	"slices"
	"time"

	"scaler/internal/units"
	"scaler/queue/ledger"
	"scaler/queue/placement"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

const (
	// A sweep that has only failed is paused once its failures have cost this much core time.
	failureBudget = 10 * time.Hour
	// Interruptions are free, but a task that signals its own pilot must not go round for ever.
	maxInterruptions = 100
	// Once the disk budget is spent, attempts with more output than this are stopped.
	modestOutput = 1 << 20
)

// Report records what happened on a pilot. Whatever has been recorded before is passed over, so a
// report may arrive twice.
func (s *State) Report(report *wire.Report) error {
	pilot := s.pilots[report.Pilot]
	if pilot == nil || pilot.Phase >= ledger.Ended {
		return errGivenUp(report.Pilot)
	}
	for _, part := range report.Leases {
		if lease := pilot.leases[part.Lease]; lease != nil {
			s.storeOutput(lease, part.Output)
			s.recordResults(lease, part.Results)
			s.noteOutput(lease, part.Output)
			s.takeBack(lease, part.Returned)
		}
	}
	switch {
	case report.Leaving:
		for _, lease := range inOrder(pilot.leases) { // these never reached it
			s.takeBack(lease, lease.positions(func(*heldTask) bool { return true }))
		}
		s.update(pilot, func(p *ledger.Pilot) { p.Phase, p.Left = ledger.Ended, true })
	case report.Draining && pilot.Phase == ledger.Running:
		s.update(pilot, func(p *ledger.Pilot) { p.Phase = ledger.Draining })
	}
	return nil
}

func (l *leaseState) positions(keep func(*heldTask) bool) (positions []int) {
	for held := range l.holding {
		if keep(held) {
			positions = append(positions, held.position)
		}
	}
	return positions
}

func (s *State) storeOutput(lease *leaseState, chunks []wire.Chunk) {
	for _, chunk := range chunks {
		held := lease.held(chunk.Task)
		if held == nil || chunk.Offset != held.outputSize || lease.sweep.removed {
			continue
		}
		size := int64(len(chunk.Stdout) + len(chunk.Stderr))
		held.outputSize += size
		s.disk.Used += size
		held.output = s.outcome.Draft.AddOutput(lease.sweep.keys[0], ledger.Piece{
			Task: chunk.Task, Attempt: held.attempt, Previous: held.output, Stdout: chunk.Stdout, Stderr: chunk.Stderr,
		})
	}
}

// noteOutput records how far the output of attempts that go on running has come. For those that
// have ended, their result says so.
func (s *State) noteOutput(lease *leaseState, chunks []wire.Chunk) {
	noted := map[int]bool{}
	for _, chunk := range chunks {
		held := lease.held(chunk.Task)
		if held == nil || noted[chunk.Task] {
			continue
		}
		noted[chunk.Task] = true
		s.write(ledger.Record{Output: &ledger.Output{Lease: lease.id, Task: chunk.Task, Pack: held.output, Size: held.outputSize}})
		if s.disk.Full() && held.outputSize > modestOutput {
			s.order(lease.pilot, wire.Order{Kill: &wire.Kill{
				Lease: lease.id, Tasks: []int{chunk.Task}, Ending: sweep.Overflowed,
				Reason: fmt.Sprintf("its output filled the state directory's budget of %s (--max-disk)", units.FormatSize(s.disk.Budget)),
			}}, nil)
		}
	}
}

func (s *State) takeBack(lease *leaseState, positions []int) {
	positions = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(positions))),
		func(position int) bool { return lease.held(position) == nil })
	if len(positions) > 0 {
		s.write(ledger.Record{Return: &ledger.Return{Lease: lease.id, Tasks: positions}})
	}
}

func (s *State) recordResults(lease *leaseState, results []sweep.Result) {
	sw := lease.sweep
	accepted := make([]sweep.Result, 0, len(results))
	for _, result := range results {
		held := lease.held(result.Task)
		if held == nil {
			continue
		}
		result.Attempt, result.Output, result.Previous = held.attempt, held.output, sw.tasks.get(result.Task).record()
		if held.void {
			result.Next, result.Reason = sweep.Cancelled, "cancelled"
		} else {
			sw.judge(&result, lease.pilot.Life)
		}
		accepted = append(accepted, result)
	}
	if len(accepted) > 0 {
		s.write(ledger.Record{Results: &ledger.Results{Lease: lease.id, Sweep: sw.id, Where: lease.pilot.where(), Results: accepted}})
		s.pauseIfFailing(sw)
	}
}

// judge decides what becomes of a task whose attempt has ended, on a pilot with the given life.
func (sw *sweepState) judge(result *sweep.Result, life time.Duration) {
	limits, spent := sw.terms.Limits, sw.spent[result.Task]
	result.Next = sweep.Failed
	switch {
	case result.Ending == sweep.Succeeded:
		result.Next = sweep.Done
	case result.Ending == sweep.Overflowed: // another attempt would print as much again
	case result.Ending == sweep.Errored:
		if spent.retries < limits.Retries {
			result.Next = sweep.Queued
		}
	case limits.Reruns == 0:
		result.Reason += "; --reruns 0 forbids running it again"
	case result.Ending == sweep.Lost && spent.reruns >= limits.Reruns:
		result.Reason += fmt.Sprintf("; it has had its %s (--reruns)", units.Count(limits.Reruns, "rerun"))
	case result.Ending == sweep.OutOfTime && outlasts(life, result.Runtime, spent.cutAfter):
		result.Reason += "; no pilot would give it longer, so raise --walltime"
	case spent.interruptions >= maxInterruptions:
		result.Reason += fmt.Sprintf("; it has been interrupted %d times", maxInterruptions)
	default:
		result.Next = sweep.Queued
	}
}

// outlasts reports whether a task that was cut off has shown that it needs more than a pilot's
// life: it has had all of one, or twice as much as placement can promise.
func outlasts(life, ran, ranBefore time.Duration) bool {
	share := func(d time.Duration) float64 { return float64(d) / float64(life) }
	return share(ran) >= 0.97 || share(min(ran, ranBefore)) >= 1-1.5*placement.FreshShare
}

func (s *State) pauseIfFailing(sw *sweepState) {
	if sw.hold.Hold != sweep.Released || sw.tasks.counts[sweep.Queued] == 0 {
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
