package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"gopkg.in/natefinch/lumberjack.v2"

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
	ensure := cmd.Flags().Bool("ensure", false, "for cron: if the server was lost, start it again with its saved settings; otherwise do and print nothing")
	standby := cmd.Flags().Bool("standby", false, "with queue.url: wait on this host, and take over if the server fails")
	cmd.MarkFlagsMutuallyExclusive("ensure", "standby", "reconfigure")
	cmd.MarkFlagsMutuallyExclusive("ensure", "foreground")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if intent.Choices = a.Choices; *ensure || *standby {
			return a.resume(cmd, *standby, *foreground)
		}
		if *foreground && a.Choices.Flags["in-job"] == "true" {
			return errors.New("a server in a job cannot stay in the foreground: leave out one of --in-job and --foreground")
		} else if *foreground {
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

// resume runs a server on the saved settings: now if the last was lost or, as a standby, once it is.
func (a *app) resume(cmd *cobra.Command, standby, foreground bool) error {
	for name := range a.Choices.Flags {
		if cmd.Flags().Changed(name) {
			return fmt.Errorf("--ensure and --standby use the saved settings: give --%s to a plain `scaler up`", name)
		}
	}
	var welcome *server.Welcome
	var err error
	switch {
	case foreground:
		return a.upInForeground(cmd.Context(), server.Intent{Purpose: server.Resume, Standby: true})
	case standby:
		welcome = new(server.Welcome)
		*welcome, err = a.connector().StandBy()
	default:
		welcome, err = a.connector().Ensure(cmd.Context())
	}
	if err == nil && welcome != nil {
		a.announce(*welcome)
	}
	return err
}

func (a *app) announce(welcome server.Welcome) {
	if welcome.StandsBy {
		a.console.tell("Standing by (pid %d), until the server fails or `scaler down`.", welcome.Server.PID)
		return
	} else if welcome.Server.StandsIn {
		a.console.tell("The server runs as batch job %s, and in another whenever there is work: %s.", welcome.Server.Job, welcome.Setup)
		return
	}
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
	return ctx, restore, server.Options{Dir: a.dir(), Logging: a.Logging, Log: a.Logging.Logger(os.Stderr), Interrupt: interrupt}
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

const logMegabytes, oldLogs = 10, 2

func (a *app) serveCommand() *cobra.Command {
	var job string
	cmd := &cobra.Command{
		Use: server.BackgroundCommand, Hidden: true, Args: needs(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, restore, options := a.serverOptions(cmd.Context())
			defer restore()
			log := &lumberjack.Logger{Filename: a.dir().ServerLog(), MaxSize: logMegabytes, MaxBackups: oldLogs}
			if options.Log = a.Logging.Logger(log); job == "" {
				return server.RunBackground(ctx, options, os.Stdin, os.Stdout)
			}
			options.Intent, options.Ready = server.Intent{Purpose: server.Resume, Job: job}, func(server.Welcome) {}
			return server.Run(ctx, options)
		},
	}
	cmd.Flags().StringVar(&job, "job", "", "the name of the batch job that this is")
	return cmd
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
