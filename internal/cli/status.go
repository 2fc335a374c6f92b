package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"scaler/internal/server"
	"scaler/internal/units"
	"scaler/queue/client"
	"scaler/queue/ledger"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

// statusRows is how many finished sweeps, and how many pilots, status lists without --all.
const statusRows = 20

func (a *app) statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "status", Short: "Show the server, its sweeps and its pilots", Example: "  scaler status --json | jq .tasks", Args: needs(0, 0),
	}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	all := cmd.Flags().Bool("all", false, "list every sweep and pilot, however many")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		status, err := ask(cmd.Context(), a, server.Read, wire.GetStatus, wire.None{})
		if errors.Is(err, server.ErrUnused) {
			status.Server.Down = true
		} else if err != nil {
			return err
		}
		status.Pilots = slices.DeleteFunc(status.Pilots, func(p wire.Pilot) bool { return p.Phase >= ledger.Ended && p.Joined.IsZero() })
		if *asJSON {
			return json.NewEncoder(a.console).Encode(newStatusJSON(status))
		}
		a.printStatus(status, *all)
		return nil
	}
	return cmd
}

func timeText(t time.Time) string {
	return fmt.Sprintf("%s (%s ago)", t.Local().Format(time.DateTime), units.FormatDuration(time.Since(t).Truncate(time.Second)))
}

// downText says since when no server has been up.
func downText(s wire.Server) string {
	if s.Since.IsZero() {
		return "no server is up"
	}
	text := "no server has been up since " + timeText(s.Since)
	if s.Trouble != "" {
		text += ": " + s.Trouble
	}
	return text
}

// noteIfDown tells the reader of tasks or logs that they are not live.
func (a *app) noteIfDown(c *server.Connection) {
	if c.Welcome.Server.Down {
		a.console.tell("Note: %s.", downText(c.Welcome.Server))
	}
}

func (a *app) printStatus(status wire.Status, all bool) {
	if s := status.Server; s.Down {
		a.console.printf("Server: %s\n", printable(downText(s)))
	} else if s.StandsIn {
		a.console.printf("Server: waiting for its batch job %s\n", printable(cmp.Or(s.Trouble, s.Job)))
	} else if s.Job != "" {
		a.console.printf("Server: batch job %s on %s, up since %s\n", s.Job, s.Host, timeText(s.Since))
	} else {
		a.console.printf("Server: pid %d on %s, up since %s\n", s.PID, s.Host, timeText(s.Since))
	}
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
	notices := client.PoolNotices(status.Pools)
	for _, node := range status.BadNodes {
		notices = append(notices, fmt.Sprintf("Node %s is set aside for a day, or until `scaler pool resume %s`: %s", node.Site, node.Pool, node.Reason))
	}
	if status.Disk.Tight() {
		notices = append(notices, client.DiskNotice(status.Disk))
	}
	for line := range strings.Lines(strings.Join(notices, "\n")) {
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
	hidden := 0
	for i, s := range sweeps {
		if !all && i < len(sweeps)-statusRows && s.Tasks.Unfinished() == 0 {
			hidden++
			continue
		}
		t.row(s.ID, s.Spec.Name, sweepState(s), s.Tasks[sweep.Queued]+s.Tasks[sweep.Blocked], s.Tasks[sweep.Running], s.Tasks[sweep.Done],
			s.Tasks[sweep.Failed], s.Tasks[sweep.Cancelled], shorten(s.Spec.Command, 40))
	}
	t.flush()
	if hidden > 0 {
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

func sweepState(s wire.Sweep) string {
	switch {
	case s.Tasks.Unfinished() > 0 && s.Hold == sweep.Stopped:
		return "stopped"
	case s.Tasks.Unfinished() > 0 && s.Hold != sweep.Released:
		return "paused"
	}
	for _, state := range []sweep.State{sweep.Running, sweep.Queued, sweep.Blocked, sweep.Failed, sweep.Cancelled} {
		if s.Tasks[state] > 0 {
			return state.String()
		}
	}
	return sweep.Done.String()
}

// pilotState counts a pilot as draining until its job is known to have ended.
func pilotState(p wire.Pilot) string {
	return []string{"pending", "running", "draining"}[min(p.Phase, ledger.Draining)]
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
		t.row(p.ID, p.Pool, pilotState(p), p.JobID, p.Node, fmt.Sprintf("%d/%d", p.Booked.CPUs, p.Size.CPUs), memory, gpus, units.FormatDuration(age))
	}
	t.flush()
	if len(shown) < len(pilots) {
		a.console.printf("... and %d more: scaler status --all\n", len(pilots)-len(shown))
	}
}
