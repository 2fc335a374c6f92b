package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"scaler/internal/units"
	"scaler/internal/view"
	"scaler/queue/client"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

func (a *app) logsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "logs SWEEP[:INDEXES]",
		Short: "Print what tasks have printed",
		Long: `Print what tasks have printed on stdout, task after task, even while they run.
With -f, each task is followed to its end before the next.`,
		Example: "  scaler logs tardis:17 --stderr -f", Args: needs(1, 1), ValidArgsFunction: a.completeSweeps,
	}
	var printer logPrinter
	stderr := cmd.Flags().Bool("stderr", false, "print their stderr instead")
	cmd.Flags().Var(countValue(&printer.attempt, 1), "attempt", "print attempt `N`, counting from 1 (default: the latest)")
	cmd.Flags().BoolVarP(&printer.follow, "follow", "f", false, "keep printing until the tasks have ended")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		printer.console, printer.streams = a.console, client.Streams{Stdout: a.console}
		if *stderr {
			printer.streams = client.Streams{Stderr: a.console}
		}
		return a.withSelection(cmd.Context(), args[0], func(s selected) error {
			printer.selected = s
			return printer.printAll(cmd.Context())
		})
	}
	return cmd
}

type logPrinter struct {
	selected
	console *console
	streams client.Streams
	attempt int // zero for the latest
	follow  bool
}

func (p *logPrinter) printAll(ctx context.Context) error {
	most := 0
	err := p.Tasks(ctx, p.sweep, p.spans, nil, func(task client.Task) error {
		most = max(most, task.Attempts)
		return p.print(ctx, task)
	})
	if err == nil && p.attempt > most && !p.follow {
		return fmt.Errorf("there is no attempt %d: the most that was made is %s", p.attempt, units.Count(most, "attempt"))
	}
	return err
}

// print prints one task's output. When following, it moves on to each new attempt.
func (p *logPrinter) print(ctx context.Context, task client.Task) error {
	var printed uint64
	number := cmp.Or(p.attempt, max(task.Attempts, 1))
	for fresh := false; ; fresh = true {
		attempt, err := p.Attempt(ctx, p.sweep, task, number)
		if err == nil && !fresh && p.attempt == 0 {
			err = p.Continued(ctx, p.sweep, attempt, p.streams)
		}
		if err == nil {
			err = p.Output(ctx, attempt, printed, p.streams)
		}
		printed = max(printed, attempt.Output)
		ended := task.State.Finished() && !task.Live
		switch {
		case err != nil || !p.follow:
			return err
		case p.attempt == 0 && task.Attempts > number:
			number, printed = number+1, 0
			p.console.tell("--- task %d, attempt %d ---", task.Index, number)
			continue
		case ended || (p.attempt != 0 && attempt.Attempt != 0 && (!task.Live || task.Attempts > number)):
			return nil
		case fresh: // the first look may be from an old page of the listing
			if err := p.pause(ctx); err != nil {
				return err
			}
		}
		err = p.Tasks(ctx, p.sweep, sweep.Spans{{First: task.Position, End: task.Position + 1}}, nil, func(now client.Task) error {
			task = now
			return nil
		})
		if err != nil {
			return err
		}
	}
}

// pause waits for news of the sweep.
func (p *logPrinter) pause(ctx context.Context) error {
	if err := p.console.flush(); err != nil {
		return err
	}
	progress, err := client.Call(ctx, p.Client, wire.Watch, p.sweep.ID)
	if err == nil && progress.Server.Down && (progress.Tasks.Unfinished() > 0 || progress.Busy) {
		return errors.New("nothing more will come, as " + view.Server(progress.Server))
	}
	return err
}
