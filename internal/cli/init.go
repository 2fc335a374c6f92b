package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"scaler/configs"
	"scaler/internal/server"
	"scaler/internal/units"
)

func (a *app) initCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "init [FILE]",
		Short: "Write a configuration with a pool for each type of node that the scheduler has",
		Long: `Write a configuration with a pool for each type of node that the scheduler has. FILE is scaler.hcl
unless you name another: its ending chooses HCL or YAML, and - prints HCL.`,
		Example: "  scaler init --account 0123\n  scaler init scaler.yaml --partition gpu", Args: needs(0, 1),
	}
	configs.AddClusterFlags(cmd.Flags(), "max-nodes", "scheduler", "partition", "account")
	force := cmd.Flags().Bool("force", false, "replace the file if it exists")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		cluster, err := server.Describe(cmd.Context(), a.Choices.Flags)
		if err != nil {
			return err
		}
		path := append(args, configs.FileNames[0])[0]
		if path == "-" {
			text, err := configs.Draft(configs.FileNames[0], cluster)
			a.console.printf("%s", text)
			return err
		}
		text, err := configs.Draft(path, cluster)
		if err = cmp.Or(err, checkVacant(path, *force)); err == nil {
			err = os.WriteFile(path, []byte(text), 0o666)
		}
		if err == nil {
			a.console.tell("Wrote %s: %s, and at most %s at once. Look it over, then: scaler up",
				path, units.Count(len(cluster.Pools), "pool"), units.Count(cluster.MaxNodes, "node"))
		}
		return err
	}
	return cmd
}

// checkVacant refuses to replace a file unasked, or to write one that would rival another.
func checkVacant(path string, force bool) error {
	rivals := []string{path}
	if slices.Contains(configs.FileNames, path) {
		rivals = configs.FileNames
	}
	for _, name := range rivals {
		if _, err := os.Lstat(name); !errors.Is(err, fs.ErrNotExist) && (name != path || !force) {
			return fmt.Errorf("%s exists: replace it with `scaler init --force %[1]s`, or print a new one with `scaler init -`", name)
		}
	}
	return nil
}
