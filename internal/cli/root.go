// Package cli is the scaler command. Results go to stdout, and everything else to stderr.
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"scaler/configs"
	"scaler/internal/server"
	"scaler/internal/shell"
	"scaler/internal/statedir"
	"scaler/queue/client"
	"scaler/queue/ledger"
	"scaler/queue/wire"
)

// errTasksFailed is exit status 1. What failed has been shown by then.
var errTasksFailed = errors.New("some tasks failed or were cancelled")

// reliance says how much a command needs of the configuration files.
func reliance(cmd *cobra.Command) configs.Reliance {
	switch cmd.Name() {
	case "up", "run", "submit", "doctor", "simulate":
		return configs.ForAll
	case "init", bridgeName, server.SpreadCommand, "version", "help", "bash", "zsh", "fish", "powershell":
		return configs.ForNothing
	}
	return configs.ForDir
}

// app is what every command has.
type app struct {
	configs.Settings
	// dirFlag repeats the user's --dir in the commands that we suggest.
	dirFlag string
	console *console
}

// Main runs the command line, and returns the exit status. It must be called from the main goroutine.
func Main(args []string) int {
	a := &app{console: newConsole(os.Stdout, os.Stderr)}
	root := a.root()
	root.SetArgs(args)
	err := root.ExecuteContext(context.Background())
	if flushErr := a.console.flush(); err == nil {
		err = flushErr
	}
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errTasksFailed):
		return 1
	}
	a.console.tell("scaler: %v", err)
	return 2
}

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "scaler",
		Short: "Run sweeps of commands on pilot jobs that grow and shrink with the work",
		Example: `  scaler run --array 1-1000 -- ./sim {i}
  scaler up --max-nodes 20
  scaler submit --csv params.csv --cpus 8 --name tardis -- ./model --alpha {alpha}
  scaler wait tardis`,
		Version: version(), SilenceUsage: true, SilenceErrors: true,
		PersistentPreRunE: func(cmd *cobra.Command, args []string) (err error) {
			if a.Settings, err = configs.Load(cmd.Flags(), reliance(cmd)); cmd.Flags().Changed("dir") {
				a.dirFlag = " --dir " + shell.Quote(a.Dir)
			} else if config := cmd.Flag("config"); config.Changed {
				a.dirFlag = " --config " + shell.Quote(config.Value.String())
			}
			if err == nil && reliance(cmd) != configs.ForNothing {
				a.usePrivateDir(cmd.Context(), reliance(cmd) == configs.ForAll, sweepNamed(cmd, args))
				err = a.dir().CheckOwner()
			}
			return err
		},
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	configs.AddCommonFlags(root.PersistentFlags())
	cobra.EnableCommandSorting = false
	for _, group := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Run sweeps:", []*cobra.Command{a.runCommand(), a.submitCommand(), a.waitCommand()}},
		{"Look at them:", []*cobra.Command{a.statusCommand(), a.tasksCommand(), a.logsCommand(), a.whyCommand(), a.reportCommand(), a.dashboardCommand(), a.simulateCommand()}},
		{"Steer them:", []*cobra.Command{a.cancelCommand(), a.retryCommand(), a.pauseCommand(), a.resumeCommand(), a.rmCommand()}},
		{"Server and pilots:", []*cobra.Command{a.initCommand(), a.doctorCommand(), a.upCommand(), a.downCommand(), a.repairCommand(), a.poolCommand(), a.pilotCommand(), a.serveCommand(), spreadCommand(), a.bridgeCommand()}},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, cmd := range group.commands {
			cmd.GroupID, cmd.Flags().SortFlags = group.title, false
			root.AddCommand(cmd)
		}
	}
	root.AddCommand(&cobra.Command{
		Use: "version", Short: "Print the version", Example: "  scaler version", Args: cobra.NoArgs,
		Run: func(*cobra.Command, []string) {
			a.console.printf("scaler %s (state format %d, protocol %d, %s)\n", version(), ledger.Format, wire.Protocol, runtime.Version())
		},
	})
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() { // cobra's own have no examples
		cmd.Example = cmp.Or(cmd.Example, map[string]string{"help": "  scaler help run", "completion": "  source <(scaler completion bash)"}[cmd.Name()])
		for _, inner := range cmd.Commands() {
			inner.Example = cmp.Or(inner.Example, "  "+inner.CommandPath()+" > scaler."+inner.Name())
		}
	}
	return root
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "(devel)" && info.Main.Version != "" {
		return info.Main.Version
	}
	return "development"
}

func (a *app) dir() statedir.Dir { return statedir.Dir(a.Dir) }

func (a *app) connector() server.Connector {
	return server.Connector{Dir: a.dir(), Logging: a.Logging, Tell: a.console.tell}
}

// with runs use on a connection to a server that meets the intent, saying so if it had to start one.
func (a *app) with(ctx context.Context, connector server.Connector, intent server.Intent, use func(*server.Connection) error) error {
	connection, err := connector.Connect(ctx, intent)
	if err != nil {
		return err
	}
	defer connection.Close()
	if welcome := connection.Welcome; welcome.Note != "" {
		a.console.tell("Note: %s.", welcome.Note)
	} else if welcome.Started && !welcome.Server.Down && !welcome.Server.StandsIn && intent.Purpose != server.Up {
		a.console.tell("Started a server: %s.", welcome.Setup)
	}
	if err = use(connection); errors.Is(err, nats.ErrConnectionClosed) && !a.dir().HasRoom() {
		err = wire.ErrNoRoom
	}
	return cmp.Or(err, a.console.flush())
}

// ask makes one request for a purpose.
func ask[Request, Reply any](ctx context.Context, a *app, purpose server.Purpose, method wire.Method[Request, Reply], request Request) (reply Reply, err error) {
	err = a.with(ctx, a.connector(), server.Intent{Purpose: purpose}, func(c *server.Connection) (err error) {
		reply, err = client.Call(ctx, c.Client, method, request)
		return err
	})
	return reply, err
}

// needs is cobra's check that a command has from least to most arguments, in words that say what they are.
func needs(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return fmt.Errorf("usage: %s", cmd.UseLine())
		}
		return nil
	}
}
