package cli

import (
	"math"

	"github.com/spf13/cobra"

	"scaler/internal/server"
	"scaler/internal/units"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

func (a *app) cancelCommand() *cobra.Command {
	return &cobra.Command{
		Use: "cancel SWEEP[:INDEXES]", Short: "Cancel unfinished tasks, and stop those that run", Example: "  scaler cancel tardis:5-9",
		Args: needs(1, 1), ValidArgsFunction: a.completeSweeps,
		RunE: func(cmd *cobra.Command, args []string) error {
			selection, err := parseSelection(args[0])
			if err != nil {
				return err
			}
			change, err := ask(cmd.Context(), a, server.Read, wire.Cancel, selection)
			if err == nil {
				a.console.tell("Cancelled %s of sweep %s.", units.Count(change.Tasks, "task"), change.Sweep.Handle())
			}
			return err
		},
	}
}

func (a *app) retryCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "retry SWEEP[:INDEXES]", Short: "Run failed and cancelled tasks again",
		Long:    "Run failed and cancelled tasks again. New limits hold for every task of the sweep that starts from now on.",
		Example: "  scaler retry tardis --mem 32G --time 2h", Args: needs(1, 1), ValidArgsFunction: a.completeSweeps,
	}
	var request wire.RetryRequest
	needed := newNeedFlags(cmd.Flags())
	cmd.Flags().Var(sizeValue(&request.MaxOutput), "max-output", "fail a task that prints more than this `SIZE`")
	cmd.Flags().StringSliceVar(&request.Pools, "pool", nil, "move the sweep to these `POOLS`, and their accounts")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if request.Selection, err = parseSelection(args[0]); err != nil {
			return err
		}
		if request.Needs, _, err = needed.compile(nil); err != nil {
			return err
		}
		change, err := ask(cmd.Context(), a, server.Continue, wire.Retry, request)
		if err != nil {
			return err
		}
		name := change.Sweep.Handle()
		switch {
		case change.Tasks == 0:
			a.console.tell("None of those tasks has failed or been cancelled.")
		case change.Sweep.Hold == sweep.Stopped:
			a.console.tell("Queued %s again. To start them: scaler up%s", units.Count(change.Tasks, "task"), a.dirFlag)
		case change.Sweep.Hold == sweep.Paused:
			a.console.tell("Queued %s again. To start them: scaler resume %s%s", units.Count(change.Tasks, "task"), name, a.dirFlag)
		default:
			a.console.tell("Queued %s again. To wait for them: scaler wait %s%s", units.Count(change.Tasks, "task"), name, a.dirFlag)
		}
		return nil
	}
	return cmd
}

// switchCommand makes a command that pauses or resumes. Resuming starts a server if none is up.
func switchCommand[Reply any](a *app, cmd *cobra.Command, method wire.Method[wire.PauseRequest, Reply], paused bool, done string) *cobra.Command {
	cmd.Args = needs(1, 1)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		purpose := server.Continue
		if paused {
			purpose = server.Read
		}
		_, err := ask(cmd.Context(), a, purpose, method, wire.PauseRequest{Name: args[0], Paused: paused})
		if err == nil {
			a.console.tell(done, args[0])
		}
		return err
	}
	return cmd
}

func (a *app) pauseCommand() *cobra.Command {
	return switchCommand(a, &cobra.Command{
		Use: "pause SWEEP", Short: "Start no more of a sweep's tasks", Example: "  scaler pause tardis", ValidArgsFunction: a.completeSweeps,
	}, wire.Pause, true, "Paused sweep %s. Tasks that are running will finish.")
}

func (a *app) resumeCommand() *cobra.Command {
	return switchCommand(a, &cobra.Command{
		Use: "resume SWEEP", Short: "Carry on with a paused sweep", Example: "  scaler resume tardis", ValidArgsFunction: a.completeSweeps,
	}, wire.Pause, false, "Resumed sweep %s.")
}

func (a *app) poolCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "pool pause|resume POOL", Short: "Stop a pool from growing, or let it grow again", Example: "  scaler pool resume small",
		RunE: needs(1, 0), // reached only without a subcommand
	}
	cmd.AddCommand(
		switchCommand(a, &cobra.Command{
			Use: "pause POOL", Short: "Request no more pilots, and withdraw the pending ones", Example: "  scaler pool pause small",
		}, wire.PausePool, true, "Paused pool %s. Its running pilots carry on."),
		switchCommand(a, &cobra.Command{
			Use: "resume POOL", Short: "Request pilots again, on nodes that were set aside too", Example: "  scaler pool resume small",
		}, wire.PausePool, false, "Resumed pool %s."),
	)
	return cmd
}

func (a *app) rmCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "rm SWEEP...", Short: "Delete sweeps with their rows, output and environment", Example: "  scaler rm tardis 7",
		Args: needs(1, math.MaxInt), ValidArgsFunction: a.completeSweeps,
	}
	force := cmd.Flags().Bool("force", false, "cancel their unfinished tasks")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return a.with(cmd.Context(), a.connector(), server.Intent{Purpose: server.Read}, func(c *server.Connection) error {
			for _, name := range args {
				if err := c.Remove(cmd.Context(), name, *force); err != nil {
					return err
				}
				a.console.tell("Removed sweep %s.", name)
			}
			return nil
		})
	}
	return cmd
}
