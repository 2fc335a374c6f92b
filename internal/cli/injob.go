package cli

import (
	"strings"

	"github.com/spf13/cobra"

	"scaler/adapters/allocation"
	"scaler/adapters/schedulers"
	"scaler/configs"
	"scaler/internal/server"
	"scaler/internal/shell"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

// usePrivateDir gives a batch job a server of its own, unless a directory is named. A named sweep is
// meant to be found again, so it stays in the usual directory unless the job's server is up, or has it.
func (a *app) usePrivateDir(cmd *cobra.Command, args []string) {
	job := server.OwnJob(a.Choices)
	if job == "" || a.DirGiven {
		return
	}
	usual, private := a.Dir, a.dir().OfJob(job)
	a.Dir = string(private)
	belongs := private.Used()
	if reliance(cmd) == configs.ForAll {
		owner, _ := private.Owner() // if that fails, it has none
		belongs = owner.PID != 0 || !cmd.Flags().Changed("name")
	} else if name, _, _ := strings.Cut(append(args, "")[0], ":"); belongs && cmd.ValidArgsFunction != nil && sweep.ValidateName(name) == nil {
		_, err := ask(cmd.Context(), a, server.Read, wire.Describe, name)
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
