package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"scaler/adapters/allocation"
	"scaler/adapters/schedulers"
	"scaler/internal/server"
	"scaler/internal/shell"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

// sweepNamed returns the name of the sweep that a command is about, if it has one.
func sweepNamed(cmd *cobra.Command, args []string) string {
	if flag := cmd.Flag("name"); flag != nil {
		return flag.Value.String()
	} else if name, _, _ := strings.Cut(append(args, "")[0], ":"); cmd.ValidArgsFunction != nil && sweep.ValidateName(name) == nil {
		return name
	}
	return ""
}

// usePrivateDir gives a batch job a server of its own, unless a directory is named. A named sweep is
// meant to be found again, so it stays in the usual directory unless `up` has started the job's server, or that has it.
func (a *app) usePrivateDir(ctx context.Context, bringsWork bool, name string) {
	job := server.OwnJob(a.Choices)
	if job == "" || a.DirGiven {
		return
	}
	usual, private := a.Dir, a.dir().OfJob(job)
	a.Dir = string(private)
	belongs := private.Used()
	if bringsWork {
		belongs = name == "" || server.IsStanding(private)
	} else if belongs && name != "" {
		_, err := ask(ctx, a, server.Read, wire.Describe, name)
		belongs = err == nil
	}
	if !belongs {
		a.Dir = usual
	} else {
		a.dirFlag = " --dir " + shell.Quote(a.Dir) // which works after the job has ended
	}
}

func spreadCommand() *cobra.Command {
	return &cobra.Command{
		Use: server.SpreadCommand + " SCRIPT...", Hidden: true,
		RunE: func(cmd *cobra.Command, scripts []string) error {
			_, job := schedulers.Enclosing()
			return allocation.Spread(cmd.Context(), job, scripts)
		},
	}
}
