package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"scaler/internal/server"
	"scaler/internal/units"
	"scaler/internal/view"
	"scaler/queue/client"
	"scaler/queue/wire"
)

func (a *app) reportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "report [SWEEP]", Short: "Show the time, core-hours and memory that sweeps took, and what to ask for next time", Example: "  scaler report tardis",
		Args: needs(0, 1), ValidArgsFunction: a.completeSweeps,
	}
	asJSON := cmd.Flags().Bool("json", false, "print a JSON object for each sweep, one a line")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		return a.with(ctx, a.connector(), server.Intent{Purpose: server.Read}, func(c *server.Connection) error {
			described, reports, err := readReports(ctx, c.Client, args)
			if slices.ContainsFunc(described, func(d wire.Description) bool { return d.Tasks.Unfinished() > 0 }) {
				a.noteIfDown(c)
			}
			switch {
			case err != nil:
			case *asJSON:
				for _, report := range reports {
					err = cmp.Or(err, json.NewEncoder(a.console).Encode(report))
				}
			case len(reports) == 1:
				var causes []client.Cause
				causes, err = c.Causes(ctx, described[0])
				a.printReport(described[0].Sweep, reports[0], causes)
			default:
				a.printReports(reports)
			}
			return err
		})
	}
	return cmd
}

// readReports returns those of the named sweeps, or of all.
func readReports(ctx context.Context, c *client.Client, names []string) (described []wire.Description, reports []view.Report, err error) {
	if len(names) == 0 {
		status, err := client.Call(ctx, c, wire.GetStatus, wire.None{})
		if err != nil {
			return nil, nil, err
		}
		for _, s := range status.Sweeps {
			names = append(names, strconv.Itoa(s.ID))
		}
	}
	var ids []int
	for _, name := range names {
		d, err := client.Call(ctx, c, wire.Describe, name)
		if err != nil {
			return nil, nil, err
		}
		described, ids = append(described, d), append(ids, d.ID)
	}
	usages, err := client.Call(ctx, c, wire.GetUsages, ids)
	for _, d := range described {
		reports = append(reports, view.NewReport(d, usages[d.ID]))
	}
	return described, reports, err
}

func secondsText(seconds float64) string {
	return units.FormatDuration(time.Duration(seconds * float64(time.Second)))
}

func coreHoursText(hours float64) string {
	if hours < 0.1 {
		return fmt.Sprintf("%.4f", hours)
	}
	return fmt.Sprintf("%.2f", hours)
}

func (a *app) printReport(s wire.Sweep, r view.Report, causes []client.Cause) {
	a.say("Sweep %s: %s", s.Handle(), shorten(s.Spec.Command, 60))
	a.say("Tasks:      %s", view.Counts(s.Tasks))
	a.say("Wall time:  %s", secondsText(r.Wall))
	a.say("Core-hours: %s held, %s used (%.0f%%)", coreHoursText(r.Held), coreHoursText(r.Used), 100*r.Used/cmp.Or(r.Held, 1))
	for _, line := range []struct {
		title, most string
		view.Distribution
		text func(float64) string
	}{{"Runtime:   ", "Slowest:   ", r.Runtimes, secondsText}, {"Memory:    ", "Largest:   ", r.Peaks, view.RoughSize}} {
		var extremes []string
		for _, extreme := range line.Highest[:min(len(line.Highest), 3)] {
			extremes = append(extremes, fmt.Sprintf("task %d (%s)", extreme.Index, line.text(extreme.Value)))
		}
		if extremes != nil {
			a.say("%s about %s for the median task", line.title, line.text(line.Median))
			a.say("%s %s", line.most, strings.Join(extremes, ", "))
		}
	}
	for _, cause := range causes[:min(len(causes), 5)] {
		a.say("Failed:     %d like task %d: %s", cause.Tasks, cause.Index, shorten(strings.TrimSuffix(cause.Reason+": "+cause.Stderr, ": "), 160))
	}
	for _, advice := range r.Advice {
		a.say("Advice:     %s", advice)
	}
}

func (a *app) printReports(reports []view.Report) {
	if len(reports) == 0 {
		a.say("No sweeps.")
		return
	}
	t := a.newTable("SWEEP", "NAME", "STATE", "WALL", "HELD", "USED", "SLOWEST", "PEAK")
	most := func(d view.Distribution, text func(float64) string) string {
		if len(d.Highest) == 0 {
			return ""
		}
		return text(d.Highest[0].Value)
	}
	var held, used float64
	for _, r := range reports {
		t.row(r.ID, r.Name, r.State, secondsText(r.Wall), coreHoursText(r.Held), coreHoursText(r.Used), most(r.Runtimes, secondsText), most(r.Peaks, view.RoughSize))
		held, used = held+r.Held, used+r.Used
	}
	t.flush()
	a.say("In all, %s core-hours held and %s used. For more, and for advice: scaler report SWEEP", coreHoursText(held), coreHoursText(used))
}
