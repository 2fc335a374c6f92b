package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"scaler/internal/server"
	"scaler/internal/units"
	"scaler/internal/view"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

// statusRows is how many finished sweeps, and how many pilots, status lists without --all.
const statusRows = 20

func (a *app) statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "status", Short: "Show the server, its sweeps and its pilots", Example: "  scaler status --watch\n  scaler status --json | jq .tasks", Args: needs(0, 0),
	}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	all := cmd.Flags().Bool("all", false, "list every sweep and pilot, however many")
	watch := cmd.Flags().BoolP("watch", "w", false, "keep showing progress, time left, and the backlog against the cores held, until Ctrl-C")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *watch {
			return a.watch(cmd.Context(), *asJSON)
		}
		status, err := ask(cmd.Context(), a, server.Read, wire.GetStatus, wire.None{})
		if errors.Is(err, server.ErrUnused) {
			status.Server.Down = true
		} else if err != nil {
			return err
		}
		if *asJSON {
			return json.NewEncoder(a.console).Encode(view.NewStatus(status))
		}
		a.printStatus(status, *all)
		return nil
	}
	return cmd
}

// noteIfDown tells the reader of tasks or logs that they are not live.
func (a *app) noteIfDown(c *server.Connection) {
	if c.Welcome.Server.Down {
		a.console.tell("Note: %s.", view.Server(c.Welcome.Server))
	}
}

func (a *app) printStatus(status wire.Status, all bool) {
	a.console.printf("Server: %s\n", printable(view.Server(status.Server)))
	if status.Disk.Budget > 0 {
		a.console.printf("Disk:   %s of %s in %s\n", units.FormatSize(status.Disk.Used), units.FormatSize(status.Disk.Budget), a.Dir)
	}
	if status.Budget.Limit > 0 {
		a.console.printf("Budget: %s\n", budgetText(status.Budget))
	}
	for _, pool := range status.Pools {
		if !status.Server.Down && !status.Server.StandsIn && pool.Size.CPUs > 0 {
			a.console.printf("Pool:   %s (%s; %s a node): %d running and %d pending of at most %d; %s\n",
				pool.Name, pool.Scheduler, pool.Size, pool.Running, pool.Pending, pool.MaxNodes, printable(pool.Reason))
		}
	}
	for line := range strings.Lines(strings.Join(view.Notices(status), "\n")) {
		a.console.printf("! %s\n", strings.TrimRight(printable(line), " "))
	}
	a.printSweeps(status.Sweeps, all)
	a.printPilots(status.Pilots, all)
}

// table aligns columns. Its errors are the console's, which keeps them.
type table struct{ *tabwriter.Writer }

func (a *app) newTable(header ...any) table {
	t := table{tabwriter.NewWriter(a.console, 0, 0, 2, ' ', 0)}
	t.row(header...)
	return t
}

func (t table) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = cmp.Or(printable(fmt.Sprint(cell)), "-")
	}
	_, _ = fmt.Fprintln(t, strings.Join(texts, "\t"))
}

func (t table) flush() { _ = t.Flush() }

func (a *app) printSweeps(sweeps []wire.Sweep, all bool) {
	if len(sweeps) == 0 {
		a.console.printf("No sweeps.\n")
		return
	}
	a.console.printf("\n")
	t := a.newTable("SWEEP", "NAME", "STATE", "QUEUED", "RUNNING", "DONE", "FAILED", "CANCELLED", "COMMAND")
	shown := sweeps
	if !all {
		shown = view.Current(sweeps, statusRows)
	}
	for _, s := range shown {
		t.row(s.ID, s.Spec.Name, view.SweepState(s), s.Tasks[sweep.Queued]+s.Tasks[sweep.Blocked], s.Tasks[sweep.Running], s.Tasks[sweep.Done],
			s.Tasks[sweep.Failed], s.Tasks[sweep.Cancelled], shorten(s.Spec.Command, 40))
	}
	t.flush()
	if hidden := len(sweeps) - len(shown); hidden > 0 {
		a.console.printf("... and %d older: scaler status --all\n", hidden)
	}
	for _, s := range sweeps {
		if s.Hold == sweep.Failing && s.Tasks.Unfinished() > 0 {
			a.console.printf("! Sweep %s is paused until `scaler resume %[1]s`: %s\n", s.Handle(), printable(s.HoldReason))
		} else if s.Waiting != "" {
			a.console.printf("Sweep %s: %s\n", s.Handle(), printable(s.Waiting))
		}
	}
}

func (a *app) printPilots(pilots []wire.Pilot, all bool) {
	if len(pilots) == 0 {
		return
	}
	a.console.printf("\n")
	t := a.newTable("PILOT", "POOL", "STATE", "JOB", "NODE", "CORES", "MEMORY", "GPUS", "AGE")
	shown := pilots
	if !all {
		shown = pilots[:min(len(pilots), statusRows)]
	}
	for _, p := range shown {
		age := time.Since(cmp.Or(p.Joined, p.Requested)).Truncate(time.Second)
		var memory, gpus string
		if p.Size.Mem > 0 {
			memory = units.FormatSize(p.Booked.Mem) + "/" + units.FormatSize(p.Size.Mem)
		}
		if p.Size.GPUs > 0 {
			gpus = fmt.Sprintf("%g/%g", p.Booked.Devices(), p.Size.Devices())
		}
		t.row(p.ID, p.Pool, view.PilotState(p), p.JobID, p.Node, fmt.Sprintf("%d/%d", p.Booked.CPUs, p.Size.CPUs), memory, gpus, units.FormatDuration(age))
	}
	t.flush()
	if len(shown) < len(pilots) {
		a.console.printf("... and %d more: scaler status --all\n", len(pilots)-len(shown))
	}
}
