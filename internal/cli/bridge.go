package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"scaler/adapters"
	"scaler/configs"
	"scaler/internal/bridge"
	"scaler/internal/server"
	"scaler/internal/shell"
	"scaler/internal/spell"
	"scaler/internal/template"
	"scaler/queue/client"
	"scaler/queue/wire"
)

const bridgeName = "bridge"

// onlyForCommands are the flags of a sweep that mean nothing for calls.
var onlyForCommands = []string{"array", "param", "csv", "jsonl", "lines", "commands", "decimal-comma", "encoding", "separator", "columns", "no-header", "shell", "stdout", "stderr", "dry-run", "name"}

func (a *app) bridgeCommand() *cobra.Command {
	return &cobra.Command{
		Use: bridgeName + " EVENTS", Hidden: true, Args: needs(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, restore := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, syscall.SIGHUP, os.Interrupt)
			defer restore()
			signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // there is work to remove first
			events := adapters.Number(args[0])
			syscall.CloseOnExec(events) // a server that held it would keep Python from seeing our end
			return bridge.Serve(ctx, pythonFront{a}, os.Stdin, os.Stdout, os.NewFile(uintptr(events), "events"))
		},
	}
}

// pythonFront reads keyword arguments as the flags of the same names.
type pythonFront struct{ *app }

// set sets the options that are among the flags, and returns the others.
func set(flags *pflag.FlagSet, options []bridge.Option) (rest []bridge.Option, err error) {
	for _, option := range options {
		if flags.Lookup(option[0]) == nil || slices.Contains(onlyForCommands, option[0]) {
			rest = append(rest, option)
		} else if err := flags.Set(option[0], option[1]); err != nil {
			return nil, bridge.Usage(err, false)
		}
	}
	return rest, nil
}

func siteFlags() *pflag.FlagSet {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	configs.AddCommonFlags(flags)
	configs.AddClusterFlags(flags)
	return flags
}

// Open implements bridge.Front.
func (f pythonFront) Open(options []bridge.Option, name string, work bool) (site bridge.Site, err error) {
	flags := siteFlags()
	if site.TaskOptions, err = set(flags, options); err != nil {
		return site, err
	}
	if err := f.Describe(site.TaskOptions, &client.Submission{Rows: client.NewTable(nil)}); err != nil && !slices.ContainsFunc(options, fromRow) {
		return site, err
	}
	reliance := configs.ForDir
	if work {
		reliance, site.Intent.Purpose = configs.ForAll, server.Work
	}
	if f.Settings, err = configs.Load(flags, reliance); err != nil {
		return site, bridge.Usage(err, false)
	}
	usual := f.Dir
	if f.usePrivateDir(context.Background(), work, name); f.DirGiven {
		f.dirFlag = " --dir " + shell.Quote(f.Dir)
	}
	site.Connector, site.Intent.Choices, site.Private = f.connector(), f.Choices, f.Dir != usual
	site.Connector.Revive = true
	return site, nil
}

func fromRow(option bridge.Option) bool { return strings.Contains(option[1], "{") }

// Describe implements bridge.Front.
func (pythonFront) Describe(options []bridge.Option, s *client.Submission) error {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	parsed := newSweepFlags(flags)
	unknown, err := set(flags, options)
	if err != nil {
		return err
	} else if unknown != nil {
		return bridge.Usage(errUnknownOption(unknown[0][0], flags), true)
	}
	parsed.name = s.Name
	dir, environ := s.Launch.Dir, s.Launch.Inherited
	if err := cmp.Or(parsed.check(), parsed.describe(s, template.Scope{Fields: s.Rows.Fields})); err != nil {
		return bridge.Usage(err, false)
	}
	if s.Launch.Inherited, s.Launch.Variables = environ, nil; parsed.cwd == "" { // Python's may have changed since we started
		s.Launch.Dir = dir
	}
	return nil
}

func errUnknownOption(name string, ofTasks *pflag.FlagSet) error {
	keyword := strings.NewReplacer("-", "_").Replace
	if siteFlags().Lookup(name) != nil {
		return fmt.Errorf("%s is a setting of the cluster: give it when you make the Executor", keyword(name))
	}
	var known []string
	for _, flags := range []*pflag.FlagSet{ofTasks, siteFlags()} {
		flags.VisitAll(func(flag *pflag.Flag) {
			if !slices.Contains(onlyForCommands, flag.Name) {
				known = append(known, flag.Name)
			}
		})
	}
	if meant, near := spell.Closest(name, known); near {
		return fmt.Errorf("there is no option %s: did you mean %s?", keyword(name), keyword(meant))
	}
	return fmt.Errorf("there is no option %s: they are named like the flags of `scaler run --help`", keyword(name))
}

// WhyUnfinished implements bridge.Front.
func (f pythonFront) WhyUnfinished(p wire.Progress) error { return f.whyUnfinished(p) }
