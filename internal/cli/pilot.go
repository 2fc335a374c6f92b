package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"scaler/adapters"
	"scaler/adapters/schedulers"
	"scaler/configs"
	"scaler/internal/machine"
	"scaler/pilot"
	"scaler/queue/sweep"
)

type pilotFlags struct {
	pilot.Config
	gpus       int
	walltime   time.Duration
	resources  []string
	scheduler  string
	until      string
	afterSetup bool
}

func (a *app) pilotCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "pilot",
		Short: "Run tasks on this machine for the state directory's server",
		Long: `Run tasks on this machine for the state directory's server. The server starts pilots by itself.
One started by hand does not count against --max-nodes, and leaves when idle like any other.`,
		Example: "  scaler pilot --cpus 8 --time 2h", Args: needs(0, 0),
	}
	f := pilotFlags{Config: pilot.Config{IsJobVariable: adapters.IsJobVariable}}
	flags := cmd.Flags()
	flags.Var(countValue(&f.Size.CPUs, 1), "cpus", "offer `N` cores (default: all that this process may use)")
	flags.Var(sizeValue(&f.Size.Mem), "mem", "offer this `SIZE` of memory (default: all that this process may use)")
	flags.Var(countValue(&f.gpus, 0), "gpus", "offer `N` GPUs (default: all that this process may use)")
	flags.StringArrayVar(&f.resources, "resource", nil, "offer `NAME=N` of a resource")
	flags.Var(timeValue(&f.walltime), "time", "be gone after this `TIME`")
	flags.StringVar(&f.AccessFile, "access", "", "reach the server through this copy of its access.json `FILE`, where the state directory is not shared")
	flags.StringVar(&f.until, "until", "", "when the enclosing job ends")
	flags.StringVar(&f.ID, "id", "", "the id that the server gave this pilot")
	flags.StringVar(&f.scheduler, "in", "", "the scheduler whose job this is")
	flags.BoolVar(&f.Pretends, "pretend", false, "stand for a node of its own")
	flags.BoolVar(&f.afterSetup, "after-setup", false, "pass on to tasks what the pool's setup has changed")
	for _, name := range []string{"id", "in", "until", "pretend", "after-setup"} {
		flags.Lookup(name).Hidden = true
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		f.applyGrant(f.grant(cmd.Context()))
		f.findGPUs(flags.Changed("gpus"))
		if err := cmp.Or(f.readResources(), f.readSetup()); err != nil {
			return err
		}
		f.AccessFile, f.SpoolFile, f.Log = cmp.Or(f.AccessFile, a.dir().AccessFile()), a.dir().SpoolFile, configs.Logging{Level: a.Logging.Level}.Logger(os.Stderr)
		if cmd.Flags().Changed("access") {
			f.SpoolFile = func(pilot string) string { return f.AccessFile + "." + pilot + ".spool" }
		}
		if _, err := os.Stat(f.AccessFile); err != nil && f.ID == "" {
			return fmt.Errorf("%w: start a server with `scaler up`, and name its directory with --dir or its access file with --access", err)
		}
		return pilot.Run(f.Config)
	}
	return cmd
}

// grant is what the enclosing job was given. Only a pilot started by hand asks the scheduler: the
// server's may be thousands, and have been told their time.
func (f *pilotFlags) grant(ctx context.Context) (grant adapters.Grant) {
	if job := schedulers.Inside(f.scheduler); job != nil {
		return job.Grant()
	}
	if _, job := schedulers.Enclosing(); job != nil && f.ID == "" {
		found, _ := job.Allocation(ctx) // it can do without an end
		grant = job.Grant()
		return adapters.Grant{CPUs: cmp.Or(f.Size.CPUs, grant.CPUs), Memory: cmp.Or(f.Size.Mem, grant.Memory), End: found.End}
	}
	grant.End, _ = time.Parse(time.RFC3339, f.until) // mostly there is none
	return grant
}

// applyGrant offers what the job was given where that is known, else what was asked for, else what there is.
func (f *pilotFlags) applyGrant(grant adapters.Grant) {
	if f.walltime > 0 {
		f.End = time.Now().Add(f.walltime - machine.Age()) // its process is the job's, and has run the setup
	}
	if !grant.End.IsZero() && (f.End.IsZero() || grant.End.Before(f.End)) {
		f.End = grant.End
	}
	f.Size.CPUs = cmp.Or(grant.CPUs, f.Size.CPUs, machine.CPUs())
	if f.Size.Mem = cmp.Or(grant.Memory, f.Size.Mem, machine.Memory()); !f.Pretends {
		// A job's cgroup can be a little tighter than its request, which must not shut out tasks of just that size.
		if limit := machine.MemoryLimit(); limit < f.Size.Mem-f.Size.Mem/20 {
			f.Size.Mem = limit
		}
	}
}

func (f *pilotFlags) findGPUs(asked bool) {
	f.GPUs = machine.FindGPUs()
	if asked && !f.GPUs.Granted {
		f.GPUs.Devices = machine.Numbered(f.gpus)
	} else if asked {
		f.GPUs.Devices = f.GPUs.Devices[:min(f.gpus, len(f.GPUs.Devices))]
	}
	f.Size.GPUs = len(f.GPUs.Devices) * sweep.WholeGPU
}

func (f *pilotFlags) readResources() error {
	pairs, err := parsePairs("--resource", f.resources)
	var offered sweep.Needs
	for name, text := range pairs {
		n := resourceNeed(name)
		err = cmp.Or(err, n.blame(n.set(&offered, text)))
	}
	f.Size.Resources = offered.Size.Resources
	return err
}

func (f *pilotFlags) readSetup() error {
	if !f.afterSetup {
		return nil
	}
	file := os.NewFile(adapters.EnvironFD, "the environment before setup")
	defer file.Close()
	text, err := io.ReadAll(file)
	f.BeforeSetup = strings.Split(strings.TrimSuffix(string(text), "\x00"), "\x00")
	return err
}
