package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"scaler/internal/units"
	"scaler/queue/ledger"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

// RepairOptions say how to repair a queue that no server has open.
type RepairOptions struct {
	Conn  *wire.Conn
	Store ledger.Options
	// Pool and JobPrefix are where to look for jobs of which the record is lost.
	Pool, JobPrefix string
	DryRun          bool
}

// Findings are what a repair has found, in sentences. All are empty if the queue is whole.
type Findings struct {
	Damage, Losses []string
	// Paused are the sweeps that must not run unasked, since what was lost may have run or cancelled their tasks.
	Paused []string
}

type repair struct {
	Findings
	*fold
	wreck  *ledger.Wreck
	reader *ledger.Reader
}

// Repair reads all that a queue holds. If anything is missing, it makes a whole queue of the rest.
func Repair(ctx context.Context, options RepairOptions) (Findings, error) {
	js, err := jetstream.New(options.Conn.Conn)
	if err != nil {
		return Findings{}, err
	}
	r := &repair{reader: ledger.NewReader(ledger.Direct(js))}
	if r.wreck, err = ledger.OpenWreck(ctx, js, options.Store); err != nil {
		return Findings{}, err
	}
	defer func() { _ = r.wreck.Close() }() // the mark is written as it changes
	if err := r.examine(ctx); err != nil || r.Damage == nil {
		return r.Findings, err
	}
	running := 0
	for _, s := range r.Status().Sweeps {
		running += s.Tasks[sweep.Running]
	}
	if running > 0 {
		r.lose("The progress of %s, whose pilots are given up.", units.Count(running, "running task"))
	}
	r.EndAll("its pilot was given up when the state directory was repaired")
	if r.Skip(r.wreck.Totals, options.Pool, options.JobPrefix); r.seq < r.wreck.Reached.Ledger {
		r.Paused = r.PauseAll()
	}
	if options.DryRun {
		return r.Findings, nil
	}
	if err := r.wreck.Mend(ctx); err != nil {
		return r.Findings, err
	}
	if _, err := r.wreck.Commit(ctx, r.Take().Draft); err != nil {
		return r.Findings, err
	}
	return r.Findings, r.wreck.Compact(ctx, r.Save())
}

func (r *repair) lose(format string, args ...any) {
	r.Losses = append(r.Losses, fmt.Sprintf(format, args...))
}

func (r *repair) examine(ctx context.Context) error {
	snapshot, err := r.wreck.LatestSnapshot(ctx)
	if err != nil {
		return err
	}
	r.Damage, r.wreck.Reached.Ledger = r.wreck.Damage, max(r.wreck.Reached.Ledger, snapshot.Seq)
	r.fold, err = replay(ctx, r.wreck.Store, r.reader, snapshot, r.wreck.Resume())
	if damage, ok := errors.AsType[*ledger.DamageError](err); ok {
		r.Damage = append(r.Damage, damage.What)
	} else if err != nil {
		return err
	}
	if r.SetTime(time.Now()); r.seq < r.wreck.Reached.Ledger {
		if err := r.describeLostRecords(ctx); err != nil {
			return err
		}
	}
	for _, s := range r.Status().Sweeps {
		d, err := r.Describe(strconv.Itoa(s.ID))
		if err = cmp.Or(err, r.checkDefinition(ctx, d), r.checkTasks(ctx, d)); err != nil {
			return err
		}
	}
	if r.Damage == nil && r.Losses != nil {
		r.Damage = []string{"some messages cannot be read"}
	}
	return nil
}

// describeLostRecords says what came after the fold's end, by the mark's totals and by the batches beyond the hole.
func (r *repair) describeLostRecords(ctx context.Context) error {
	known, all, names := r.Totals(), &r.wreck.Totals, map[int]string{}
	attempts := known.Attempts
	for seq := r.seq + 1; seq <= r.wreck.End().Ledger; seq++ {
		batch, err := r.reader.Batch(ctx, seq)
		if errors.Is(err, ledger.ErrMissing) {
			continue
		} else if err != nil {
			return err
		}
		for _, record := range batch.Records {
			if submit := record.Submit; submit != nil {
				names[submit.Sweep], all.Sweeps = " ("+cmp.Or(submit.Spec.Name, submit.Spec.Command)+")", max(all.Sweeps, submit.Sweep)
			} else if record.Results != nil {
				attempts += len(record.Results.Results)
			}
		}
	}
	since := "up to"
	if !r.at.IsZero() {
		since = "between " + r.at.Local().Format(time.DateTime) + " and"
	}
	r.lose("Ledger messages %d to %d, written %s %s. Any cancel, retry or rm in them is undone.",
		r.seq+1, r.wreck.Reached.Ledger, since, r.wreck.Written.Local().Format(time.DateTime))
	if all.Sweeps > known.Sweeps {
		var lost []string
		for id := known.Sweeps + 1; id <= all.Sweeps; id++ {
			lost = append(lost, strconv.Itoa(id)+names[id])
		}
		r.lose("The submission of sweep %s.", strings.Join(lost, ", "))
	}
	if n := max(attempts, all.Attempts) - known.Attempts; n > 0 {
		r.lose("The outcomes of the last %s. Those tasks are queued again, unless their sweep was lost too.", units.Count(n, "attempt"))
	}
	return nil
}

// isMissing sorts the error of a read into damage, and trouble that ends the repair.
func isMissing(err error) (bool, error) {
	if errors.Is(err, ledger.ErrMissing) {
		return true, nil
	}
	return false, err
}

func (r *repair) checkDefinition(ctx context.Context, d wire.Description) (err error) {
	noLaunch := false
	if seq := r.Launch(d.ID); seq != 0 {
		_, err = r.reader.Launch(ctx, seq)
		if noLaunch, err = isMissing(err); err != nil {
			return err
		}
	}
	var segments []int
	var rowless sweep.Spans
	for i, segment := range d.Rows {
		_, err := r.reader.Values(ctx, d.Rows, segment.Start)
		if missing, err := isMissing(err); err != nil {
			return err
		} else if missing {
			segments, rowless = append(segments, i), append(rowless, sweep.Span{First: segment.Start, End: segment.Start + segment.Count})
		}
	}
	var what []string
	if noLaunch {
		what = append(what, "its command and environment")
	}
	if rowless != nil {
		what = append(what, "the rows of "+d.Rows.Text(rowless))
	}
	if what != nil {
		r.Cripple(d.ID, segments)
		r.lose("Of sweep %s, %s. It cannot run any more, which cancels %s.", d.Handle(), strings.Join(what, " and "), units.Count(d.Tasks.Unfinished(), "task"))
	}
	return nil
}

func (r *repair) checkTasks(ctx context.Context, d wire.Description) error {
	var lost sweep.Spans
	for rest := d.Rows.All()[0]; rest.First < rest.End; {
		page, err := r.Tasks(wire.TasksRequest{Sweep: d.ID, Span: rest})
		if err != nil {
			return err
		}
		for _, task := range page.Tasks {
			attempt, err := r.reader.Attempt(ctx, task.Record, d.ID, task.Position, task.Attempts)
			if err == nil {
				chain := ledger.Chain{Task: task.Position, Attempt: attempt.Attempt, Last: attempt.Output}
				err = r.reader.OutputBackward(ctx, chain, func(uint64, []ledger.Piece) bool { return true })
			}
			if missing, err := isMissing(err); err != nil {
				return err
			} else if missing {
				lost = lost.Add(task.Position)
			}
		}
		rest.First = page.Next
	}
	if lost != nil {
		r.Lose(d.ID, lost)
		r.lose("Of sweep %s, the result or output of %s. Those that had ended now count as failed.", d.Handle(), d.Rows.Text(lost))
	}
	return nil
}
