package cli

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"scaler/internal/server"
	"scaler/internal/units"
	"scaler/internal/view"
	"scaler/queue/client"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

func (a *app) whyCommand() *cobra.Command {
	return &cobra.Command{
		Use: "why [SWEEP]", Short: "Say why tasks wait, and why each pool is the size that it is", Example: "  scaler why tardis",
		Args: needs(0, 1), ValidArgsFunction: a.completeSweeps,
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			return a.with(ctx, a.connector(), server.Intent{Purpose: server.Read}, func(c *server.Connection) error {
				status, err := client.Call(ctx, c.Client, wire.GetStatus, wire.None{})
				if err != nil {
					return err
				}
				var ids []int
				for _, s := range status.Sweeps {
					if s.Tasks.Unfinished() > 0 {
						ids = append(ids, s.ID)
					}
				}
				if len(args) > 0 {
					d, err := client.Call(ctx, c.Client, wire.Describe, args[0])
					if ids = []int{d.ID}; err != nil {
						return err
					}
				}
				for _, id := range ids[:min(len(ids), statusRows)] {
					p, err := client.Call(ctx, c.Client, wire.Peek, id)
					if err != nil {
						return err
					}
					a.say("Sweep %s has %s. %s", p.Handle(), view.Counts(p.Tasks), whyTasksWait(p, status))
				}
				a.explainRest(status, len(ids))
				return nil
			})
		},
	}
}

func (a *app) say(format string, args ...any) {
	a.console.printf("%s\n", strings.TrimSpace(printable(fmt.Sprintf(format, args...))))
}

func (a *app) explainRest(status wire.Status, sweeps int) {
	if sweeps == 0 {
		a.say("No task is waiting.")
	} else if sweeps > statusRows {
		a.say("There are %d more unfinished sweeps: name one.", sweeps-statusRows)
	}
	if status.Server.Down {
		a.say("There are no pilots: %s.", view.Server(status.Server))
		return
	}
	for _, pool := range status.Pools {
		a.say("Pool %s has %d running and %d pending of at most %d: %s.%s", pool.Name, pool.Running, pool.Pending, pool.MaxNodes, pool.Reason, estimatesText(pool.Estimates))
	}
	for _, notice := range client.PoolNotices(status.Pools) {
		a.say("%s", notice)
	}
	if status.Budget.Limit > 0 {
		a.say("Budget: %s.", budgetText(status.Budget))
	}
}

func roughly(d time.Duration) string {
	if d > 10*time.Minute {
		return units.FormatDuration(d.Round(time.Minute))
	}
	return units.FormatDuration(max(time.Second, d.Round(time.Second)))
}

func estimatesText(e wire.Estimates) (text string) {
	if e.Jobs > 0 {
		text = fmt.Sprintf(" Its pilots usually come in %s.", roughly(e.Wait+e.Boot))
	}
	if e.Sharing == wire.WholeNodes {
		text += " Its scheduler hands out whole nodes."
	}
	return text
}

func budgetText(b wire.Budget) string {
	return fmt.Sprintf("%.2f of %g core-hours spent, and %.2f reserved for the rest of present jobs' walltimes", b.Spent, b.Limit, b.Reserved)
}

func whyTasksWait(p wire.Progress, status wire.Status) string {
	queued, running := p.Tasks[sweep.Queued], p.Tasks[sweep.Running]
	switch {
	case queued+p.Tasks[sweep.Blocked] == 0:
		return "None is waiting."
	case status.Server.Down || p.Hold == sweep.Stopped:
		return "They wait for `scaler up`."
	case status.Server.StandsIn:
		return "They wait for the server's batch job to start."
	case p.Hold == sweep.Failing:
		return fmt.Sprintf("It is paused until `scaler resume %s`: %s.", p.Handle(), p.HoldReason)
	case p.Hold == sweep.Paused:
		return fmt.Sprintf("It is paused until `scaler resume %s`.", p.Handle())
	case p.Waiting != "":
		return "It is held up: " + p.Waiting + "."
	case p.Disk.Tight():
		return client.DiskNotice(p.Disk)
	case queued == 0:
		return "They wait for the tasks that they depend on."
	case p.Limits.MaxRunning > 0 && running >= p.Limits.MaxRunning:
		return fmt.Sprintf("At most %d may run at once (--max-running).", p.Limits.MaxRunning)
	}
	var names []string
	for _, pool := range p.Pools {
		names = append(names, pool.Name)
	}
	text := fmt.Sprintf("Each waits for room for %s in pool %s.", p.Limits.Needs.OrDefault().Size, strings.Join(names, " or "))
	for _, rival := range status.Sweeps {
		if rival.Limits.Priority > p.Limits.Priority && rival.Tasks[sweep.Queued] > 0 && rival.Hold == sweep.Released {
			return text + fmt.Sprintf(" Sweep %s goes first (--priority).", rival.Handle())
		}
	}
	if p.Runtime > 0 && running > 0 {
		left := units.Times(float64(queued)/float64(running), p.Runtime)
		text += fmt.Sprintf(" A task takes about %s, so at this rate the last starts in %s.", units.FormatDuration(p.Runtime), roughly(left))
	}
	return text
}
