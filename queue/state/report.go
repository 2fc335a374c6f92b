package state

import (
	"fmt"
	"slices"

	"scaler/internal/units"
	"scaler/queue/ledger"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

// Once the disk budget is spent, attempts with more output than this are stopped.
const modestOutput = 1 << 20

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
			if part.Unfit != "" && !lease.sweep.removed && lease.sweep.unfit[pilot.Site()] == "" {
				s.noteUnfit(lease.sweep, pilot, part.Unfit)
			}
			s.takeBack(lease, part.Returned)
		}
	}
	if pilot.crowded != report.Crowded {
		pilot.crowded = report.Crowded
		s.agenda.add(pilot)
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
		held.outputSize += int64(len(chunk.Stdout) + len(chunk.Stderr))
		s.storePiece(lease, held, ledger.Piece{Stdout: chunk.Stdout, Stderr: chunk.Stderr})
	}
}

func (s *State) storePiece(lease *leaseState, held *heldTask, piece ledger.Piece) {
	piece.Task, piece.Attempt, piece.Previous = held.position, held.attempt, held.output
	s.disk.Used += int64(len(piece.Stdout) + len(piece.Stderr) + len(piece.Value))
	held.output = s.outcome.Draft.AddOutput(lease.sweep.keys[0], piece)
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
