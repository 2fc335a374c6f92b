package cli

import (
	"fmt"
	"strings"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	"scaler/internal/server"
)

func (a *app) repairCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "repair",
		Short: "Check the state directory for damage, say what was lost, and make the rest usable",
		Long: `Read all that the state directory holds, while no server is up. If anything is missing, say what, and make
the rest usable. A directory that is whole is left as it is.`,
		Example: "  scaler repair --dry-run", Args: needs(0, 0),
	}
	dryRun := cmd.Flags().Bool("dry-run", false, "only say what was lost")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		found, err := server.Repair(cmd.Context(), a.dir(), hclog.NewNullLogger(), *dryRun)
		if err != nil {
			return err
		} else if found.Damage == nil {
			a.say("Nothing is damaged.")
			return nil
		}
		if a.say("Damage: %s.", strings.Join(found.Damage, "; ")); found.Losses == nil {
			a.say("Nothing that is still needed was lost.")
		}
		for _, loss := range found.Losses {
			a.say("Lost: %s", loss)
		}
		if *dryRun {
			return fmt.Errorf("nothing was changed; restore the directory from a backup, or accept this with: scaler repair%s", a.dirFlag)
		}
		for _, name := range found.Paused {
			a.say("Sweep %s is paused, as tasks that it shows as queued may have run or been cancelled. To carry on: scaler resume %[1]s%s", name, a.dirFlag)
		}
		a.console.tell("Repaired. Any jobs that are left go with the next `scaler up` or `scaler down`.")
		return nil
	}
	return cmd
}
