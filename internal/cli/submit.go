package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"scaler/configs"
	"scaler/internal/server"
	"scaler/internal/shell"
	"scaler/internal/units"
	"scaler/queue/client"
	"scaler/queue/ledger"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

func (a *app) submitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "submit [flags] -- COMMAND...",
		Short: "Queue a sweep, and print its id once it is on disk",
		Example: `  scaler submit --csv params.csv --cpus 8 --name tardis -- ./model --alpha {alpha}
  scaler submit --param seed=1:100:1 --param method=fast,exact -- ./fit {method} {seed}`,
	}
	flags := newSweepFlags(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return a.prepare(cmd.Context(), flags, args, a.connector(), func(c *server.Connection, submission client.Submission) error {
			submitted, err := a.submit(cmd.Context(), c, submission)
			if err == nil {
				a.console.printf("%d\n", submitted.ID)
			}
			return err
		})
	}
	return cmd
}

func (a *app) runCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND...",
		Short: "Run a sweep and print its output, starting a server if need be",
		Long: `Run a sweep and print each task's output in one piece, starting a server if need be.
Ctrl-C cancels the sweep; a lost terminal does not.
The exit status is 0 if every task succeeded, 1 if any failed or was cancelled, and 2 for anything else.`,
		Example: `  scaler run --array 1-1000 -- ./sim {i}
  find data -name '*.fits' | scaler run --lines - --keep-order -- sha256sum {}
  scaler run --max-nodes 20 --csv params.csv --shell './model {alpha} | tail -n 1'`,
	}
	flags := newSweepFlags(cmd.Flags())
	inOrder := cmd.Flags().Bool("keep-order", false, "print output in the order of the tasks, not as they finish")
	configs.AddClusterFlags(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		connector := a.connector()
		connector.Revive = true
		return a.prepare(cmd.Context(), flags, args, connector, func(c *server.Connection, submission client.Submission) error {
			return a.run(cmd.Context(), c, submission, *inOrder)
		})
	}
	return cmd
}

func (a *app) run(ctx context.Context, c *server.Connection, submission client.Submission, inOrder bool) error {
	// Ctrl-C lets a submission finish, since only then is there certain to be a sweep to cancel.
	interrupted, restore := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer restore()
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // in a pipeline, it could beat the Ctrl-C that caused it
	submitted, err := a.submit(ctx, c, submission)
	if err != nil {
		return err
	}
	err = a.follow(interrupted, c, submitted, client.Follower{InOrder: inOrder, Finished: func(attempt ledger.Attempt) error {
		streams := client.Streams{Stdout: a.console, Stderr: a.console.errors()}
		return cmp.Or(c.Continued(interrupted, submitted, attempt, streams), c.Output(interrupted, attempt, 0, streams))
	}})
	switch {
	case interrupted.Err() != nil:
		restore()
		return a.cancelRun(ctx, c, submitted.Sweep)
	case errors.Is(err, syscall.EPIPE):
		return fmt.Errorf("nothing reads the output any more, but the sweep carries on; to stop it: scaler cancel %s%s", submitted.Handle(), a.dirFlag)
	}
	return err
}

func (a *app) cancelRun(ctx context.Context, c *server.Connection, running wire.Sweep) error {
	change, err := client.Call(ctx, c.Client, wire.Cancel, wire.Selection{Sweep: running.Handle()})
	if err != nil {
		return fmt.Errorf("sweep %s was not cancelled: %w", running.Handle(), err)
	}
	a.console.tell("Cancelled %s. To carry on: scaler retry %s%s", units.Count(change.Tasks, "task"), running.Handle(), a.dirFlag)
	return errTasksFailed
}

// prepare reads the sweep that the flags describe and, unless this is a dry run, finds it a server.
func (a *app) prepare(ctx context.Context, flags *sweepFlags, args []string, connector server.Connector, send func(*server.Connection, client.Submission) error) error {
	submission, err := flags.submission(args)
	if err != nil {
		return err
	}
	defer submission.Rows.Close()
	if flags.dryRun {
		return a.dryRun(submission)
	}
	return a.with(ctx, connector, server.Intent{Purpose: server.Work, Choices: a.Choices}, func(c *server.Connection) error { return send(c, submission) })
}

func (a *app) submit(ctx context.Context, c *server.Connection, submission client.Submission) (wire.Description, error) {
	reply, err := c.Submit(ctx, submission)
	if reply.Resumed {
		a.console.tell("Resumed sweep %s: %d of %s done already.", submission.Name, reply.Tasks[sweep.Done], units.Count(reply.Tasks.Total(), "task"))
	}
	return reply.Description, err
}

func (a *app) dryRun(submission client.Submission) error {
	err := submission.Rows.Each(func(index int, values []string) error {
		argv, err := submission.Launch.Argv(index, values)
		if err != nil {
			return fmt.Errorf("task %d: %w", index, err)
		}
		_, err = fmt.Fprintln(a.console, shell.Join(argv))
		return err
	})
	if err != nil {
		return err
	}
	classes, err := submission.Classes()
	if err != nil {
		return err
	}
	needs := classes.Resolve(submission.Limits.Needs)
	size := needs[0].Size.String() + " each"
	if len(needs) > 1 {
		size = fmt.Sprintf("%d sizes, from %s to %s", len(needs), needs[len(needs)-1].Size, needs[0].Size)
	}
	a.console.tell("Would run %s of %s, in %s.", units.Count(submission.Rows.Count(), "task"), size, submission.Launch.Dir)
	return nil
}
