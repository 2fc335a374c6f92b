package cli

import (
	"cmp"
	"runtime"
	"time"

	"github.com/spf13/cobra"

	"scaler/internal/server"
	"scaler/pilot"
)

func (a *app) pilotCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "pilot",
		Short: "Run tasks on this machine for the state directory's server",
		Long: `Run tasks on this machine for the state directory's server. The server starts pilots by itself.
One started by hand does not count against --max-nodes, and leaves when idle like any other.`,
		Example: "  scaler pilot --cpus 8 --time 2h", Args: needs(0, 0),
	}
	var config pilot.Config
	var walltime time.Duration
	cmd.Flags().Var(countValue(&config.CPUs, 1), "cpus", "offer `N` cores (default: all that this process may use)")
	cmd.Flags().Var(timeValue(&walltime), "time", "be gone after this `TIME`")
	cmd.Flags().StringVar(&config.ID, "id", "", "the id that the server gave this pilot")
	scheduler := cmd.Flags().String("in", "", "the scheduler whose job this is")
	cmd.Flags().Lookup("id").Hidden, cmd.Flags().Lookup("in").Hidden = true, true
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if walltime > 0 {
			config.End = time.Now().Add(walltime)
		}
		grant := server.NewAdapter(*scheduler).Grant(cmd.Context())
		if !grant.End.IsZero() && (config.End.IsZero() || grant.End.Before(config.End)) {
			config.End = grant.End
		}
		config.CPUs = cmp.Or(grant.CPUs, config.CPUs, runtime.NumCPU())
		config.AccessFile, config.SpoolFile, config.Log = a.dir().AccessFile(), a.dir().SpoolFile, a.logger()
		return pilot.Run(config)
	}
	return cmd
}
