package cli

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"scaler/internal/server"
	"scaler/internal/view"
	"scaler/queue/client"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

const (
	shownFailures = 3
	shownLines    = 5
)

func (a *app) waitCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "wait SWEEP",
		Short: "Show a sweep's progress until it ends",
		Long: `Show a sweep's progress until it ends. Ctrl-C only stops the waiting.
The exit status is 0 if every task succeeded, 1 if any failed or was cancelled, and 2 for anything else.`,
		Example: "  scaler wait tardis && ./collect", Args: needs(1, 1), ValidArgsFunction: a.completeSweeps,
		RunE: func(cmd *cobra.Command, args []string) error {
			connector := a.connector()
			connector.Revive = true
			return a.with(cmd.Context(), connector, server.Intent{Purpose: server.Read}, func(c *server.Connection) error {
				description, err := client.Call(cmd.Context(), c.Client, wire.Describe, args[0])
				if err != nil {
					return err
				}
				return a.follow(cmd.Context(), c, description, client.Follower{})
			})
		},
	}
}

// follow shows a sweep's progress, and then how it ended.
func (a *app) follow(ctx context.Context, c *server.Connection, d wire.Description, follower client.Follower) error {
	meter := &meter{console: a.console, logged: time.Now()}
	follower.Progress, follower.Enough = meter.update, client.StandsStill
	last, err := c.Follow(ctx, d, follower)
	a.console.hideBar()
	if err != nil {
		return err
	}
	name := last.Handle()
	a.console.tell("%s.", view.Summary(last.Sweep))
	if err := a.showFailures(ctx, c, d, last.Tasks[sweep.Failed]); err != nil {
		return err
	}
	switch {
	case last.Tasks[sweep.Done] == last.Tasks.Total():
		return nil
	case last.Tasks.Unfinished() == 0 && last.Tasks[sweep.Failed] == 0:
		if err := a.showCancellation(ctx, c, d); err != nil {
			return err
		}
	case last.Tasks.Unfinished() == 0:
		a.console.tell("To run them again: scaler retry %s%s", name, a.dirFlag)
	case last.Hold == sweep.Failing:
		a.console.tell("The sweep is paused: %s.\nTo carry on: scaler resume %s%s\nTo run the failed tasks again as well: scaler retry %[2]s%[3]s", last.HoldReason, name, a.dirFlag)
	default:
		return a.whyUnfinished(last)
	}
	return errTasksFailed
}

func (a *app) whyUnfinished(p wire.Progress) error {
	broken := slices.IndexFunc(p.Pools, func(pool wire.Pool) bool { return pool.Pause.Broken })
	switch {
	case p.Hold == sweep.Stopped:
		return fmt.Errorf("the sweep was stopped by `scaler down`; to carry on: scaler up%s", a.dirFlag)
	case p.Hold == sweep.Failing:
		return fmt.Errorf("the sweep is paused: %s; to carry on: scaler resume %s%s", p.HoldReason, p.Handle(), a.dirFlag)
	case p.Hold == sweep.Paused:
		return fmt.Errorf("the sweep is paused and no server is up; to carry on: scaler resume %s%s", p.Handle(), a.dirFlag)
	case broken >= 0:
		return fmt.Errorf("pool %s is paused: %s\nThe tasks stay queued. To try again: scaler pool resume %[1]s%[3]s\n"+
			"To try with other settings: scaler up%[3]s --reconfigure ...\nTo give up: scaler cancel %[4]s%[3]s",
			p.Pools[broken].Name, p.Pools[broken].Pause.Reason, a.dirFlag, p.Handle())
	}
	return fmt.Errorf("%s; to carry on: scaler up%s", view.Server(p.Server), a.dirFlag)
}

// showCancellation says why the first cancelled task was, and what to do about it.
func (a *app) showCancellation(ctx context.Context, c *server.Connection, d wire.Description) error {
	return c.Tasks(ctx, d, d.Rows.All(), []sweep.State{sweep.Cancelled}, func(task client.Task) error {
		if why := task.Why(); why != sweep.Cancelled.String() {
			a.console.tell("  Task %d was cancelled: %s.\nRetrying what it waits for brings it back.", task.Index, why)
		} else {
			a.console.tell("To run them again: scaler retry %s%s", d.Handle(), a.dirFlag)
		}
		return client.ErrStop
	})
}

func (a *app) showFailures(ctx context.Context, c *server.Connection, d wire.Description, failed int) error {
	if failed == 0 {
		return nil
	}
	d, err := client.Call(ctx, c.Client, wire.Describe, d.Handle()) // it may have been extended
	if err != nil {
		return err
	}
	shown := 0
	err = c.Tasks(ctx, d, d.Rows.All(), []sweep.State{sweep.Failed}, func(task client.Task) error {
		values, err := c.Values(ctx, d, task)
		if err != nil {
			return err
		}
		lines, err := c.StderrTail(ctx, task.Last, shownLines)
		if err != nil {
			return err
		}
		title := fmt.Sprintf("Task %d", task.Index)
		if len(values) > 0 {
			title += " (" + shorten(paramsText(d.Spec.Fields, values), 60) + ")"
		}
		a.console.tell("  %s failed on %s: %s", title, task.Last.Node, task.Why())
		for _, line := range lines {
			a.console.tell("    | %s", shorten(line, 200))
		}
		if shown++; shown == shownFailures {
			return client.ErrStop
		}
		return nil
	})
	if err == nil && failed > shown {
		a.console.tell("  ... and %d more: scaler tasks %s --state failed%s", failed-shown, d.Handle(), a.dirFlag)
	}
	return err
}
