package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"scaler/configs"
	"scaler/internal/server"
	"scaler/internal/statedir"
	"scaler/internal/units"
	"scaler/queue/client"
	"scaler/queue/wire"
)

func (a *app) upCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Start a server in the background, or give the one that is up new limits",
		Long: `Start a server in the background, or give the one that is up new limits. It holds no node until there
are tasks. Settings that you leave out stay as they were while a server is up or work is unfinished.`,
		Example: "  scaler up --max-nodes 20 --account 0123", Args: needs(0, 0),
	}
	configs.AddClusterFlags(cmd.Flags())
	intent := server.Intent{Purpose: server.Up}
	foreground := cmd.Flags().Bool("foreground", false, "stay in the foreground; Ctrl-C is then the same as scaler down")
	cmd.Flags().BoolVar(&intent.Reconfigure, "reconfigure", false, "replace all settings with these, and move unfinished work to them")
	cmd.Flags().BoolVar(&intent.TakeOver, "take-over", false, "take the directory from a server on another host that you know to be dead")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		intent.Choices = a.Choices
		if *foreground {
			return a.upInForeground(cmd.Context(), intent)
		}
		return a.with(cmd.Context(), a.connector(), intent, func(c *server.Connection) error {
			a.announce(c.Welcome)
			status, err := client.Call(cmd.Context(), c.Client, wire.GetStatus, wire.None{})
			unfinished := 0
			for _, sweep := range status.Sweeps {
				unfinished += sweep.Tasks.Unfinished()
			}
			if unfinished > 0 {
				a.console.tell("It has %s.", units.Count(unfinished, "unfinished task"))
			}
			for _, notice := range client.PoolNotices(status.Pools) {
				a.console.tell("%s", notice)
			}
			return err
		})
	}
	return cmd
}

func (a *app) announce(welcome server.Welcome) {
	verb := "The server is up"
	if welcome.Started {
		verb = "Started a server"
	}
	a.console.tell("%s (pid %d on %s): %s.", verb, welcome.Server.PID, welcome.Server.Host, welcome.Setup)
}

// serverOptions has SIGINT stand for `down`, and SIGTERM end the server alone, leaving its pilots for the next.
func (a *app) serverOptions(ctx context.Context) (context.Context, context.CancelFunc, server.Options) {
	ctx, restore := signal.NotifyContext(ctx, syscall.SIGTERM)
	interrupt := make(chan os.Signal, 1)
	signal.Notify(interrupt, os.Interrupt)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGPIPE) // unlike Ignore, this is not inherited
	return ctx, restore, server.Options{Dir: a.dir(), Log: a.logger(), Interrupt: interrupt}
}

func (a *app) upInForeground(ctx context.Context, intent server.Intent) (err error) {
	ctx, restore, options := a.serverOptions(ctx)
	defer restore()
	downFirst := false
	options.Intent, options.Ready = intent, func(welcome server.Welcome) {
		if downFirst = welcome.DownFirst; !downFirst {
			a.announce(welcome)
		}
	}
	err = server.Run(ctx, options)
	if _, held := errors.AsType[*statedir.HeldError](err); held {
		return fmt.Errorf("%w: stop it with `scaler down`, or leave out --foreground to give it new limits", err)
	} else if downFirst {
		return errors.New("pilots of other settings are still there: run `scaler down` first")
	}
	return err
}

func (a *app) serveCommand() *cobra.Command {
	return &cobra.Command{
		Use: server.BackgroundCommand, Hidden: true, Args: needs(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, restore, options := a.serverOptions(cmd.Context())
			defer restore()
			return server.RunBackground(ctx, options, os.Stdin, os.Stdout)
		},
	}
}

func (a *app) downCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "down",
		Short: "Cancel our jobs and stop the server; unfinished tasks stay queued",
		Long: `Cancel our jobs and stop the server. Unfinished tasks stay queued until the next scaler up.
It returns once the scheduler shows none of the jobs, or fails naming those that it could not confirm.`,
		Example: "  scaler down --drain", Args: needs(0, 0),
	}
	drain := cmd.Flags().Bool("drain", false, "let running tasks finish first")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if !a.dir().Used() {
			a.console.tell("No server has run in %s.", a.Dir)
			return nil
		}
		if *drain {
			a.console.tell("Waiting for running tasks to finish. To stop them instead: scaler down%s", a.dirFlag)
		}
		err := a.connector().Down(cmd.Context(), *drain)
		if err == nil {
			a.console.tell("The server is down, and none of its jobs is left.")
		}
		return err
	}
	return cmd
}
