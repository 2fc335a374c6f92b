package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"scaler/autoscaler"
	"scaler/autoscaler/simulate"
	"scaler/configs"
	"scaler/internal/input"
	"scaler/internal/server"
	"scaler/internal/units"
	"scaler/queue/client"
	"scaler/queue/sweep"
)

func (a *app) simulateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "simulate TRACE.csv|SWEEP",
		Short: "Show the time and core-hours that tasks would take, without spending any",
		Long: `Replay a trace, or the tasks that a sweep has done, through the real planner in virtual time.
A trace has the column runtime_s, and may have submit_s, cores and mem_mb.`,
		Example: "  scaler simulate trace.csv --max-nodes 20 --node-cpus 32 --queue-wait 15m --prefer cost", Args: needs(1, 1),
	}
	site := simulate.Site{Boot: 10 * time.Second}
	configs.AddClusterFlags(cmd.Flags(), "max-nodes", "node-cpus", "node-mem", "walltime", "whole-nodes", "max-pending", "idle-timeout", "min-nodes", "max-core-hours", "prefer")
	wait := cmd.Flags().String("queue-wait", "30s", "each job waits this `TIME`, or in turn those in the column wait_s of a CSV file")
	cmd.Flags().Var(timeValue(&site.Boot), "boot", "the `TIME` from a job's start until its pilot takes tasks")
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if site.Policy, err = server.Imagine(a.Choices); err != nil {
			return err
		}
		if site.Waits, err = readWaits(*wait); err != nil {
			return fmt.Errorf("--queue-wait: %w", err)
		}
		tasks, err := a.readTasks(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		result, err := simulate.Run(tasks, site, autoscaler.Plan)
		if err != nil {
			return err
		} else if *asJSON {
			return json.NewEncoder(a.console).Encode(result)
		}
		a.printSimulation(result)
		return nil
	}
	return cmd
}

func (a *app) printSimulation(r simulate.Result) {
	took := units.FormatDuration(time.Duration(r.Burst * float64(time.Second)))
	if r.Bursts > 1 {
		took += fmt.Sprintf(", as the mean of %d bursts", r.Bursts)
	}
	a.console.printf("Tasks:      %d, in %s\n", r.Tasks, units.Count(r.Jobs, "job"))
	a.console.printf("Time:       %s\n", took)
	a.console.printf("Core-hours: %.2f held, of which %.2f idle (%.0f%%)\n", r.Held, r.Idle, 100*r.Idle/cmp.Or(r.Held, 1))
	if r.Unfinished > 0 {
		a.console.printf("! %s would not finish: raise --walltime or --max-core-hours\n", units.Count(r.Unfinished, "task"))
	}
}

func readWaits(text string) ([]time.Duration, error) {
	wait, err := units.ParseDuration(text)
	if _, missing := os.Stat(text); err != nil && missing == nil {
		return input.File(text, "", simulate.ReadWaits)
	} else if err != nil {
		return nil, fmt.Errorf("%w; nor is there such a file", err)
	}
	return []time.Duration{wait}, nil
}

func (a *app) readTasks(ctx context.Context, name string) (tasks []simulate.Task, err error) {
	if info, err := os.Stat(name); err == nil && !info.IsDir() {
		return input.File(name, "", simulate.ReadTrace)
	}
	err = a.withSelection(ctx, name, func(s selected) error {
		if s.sweep.Tasks[sweep.Done] == 0 {
			return errors.New("no task of that sweep is done, so no runtime is known")
		}
		size := s.sweep.Limits.Needs.OrDefault().Size
		return s.Tasks(ctx, s.sweep, s.spans, []sweep.State{sweep.Done}, func(task client.Task) error {
			if tasks = append(tasks, simulate.Task{Runtime: task.Last.Runtime, Size: sweep.Size{CPUs: size.CPUs, Mem: size.Mem}}); len(tasks) > simulate.MaxTasks {
				return fmt.Errorf("the limit is %d tasks: pick some, as in SWEEP:1-1000", simulate.MaxTasks)
			}
			return nil
		})
	})
	if err != nil {
		err = fmt.Errorf("there is no file %s, and as a sweep: %w", name, err)
	}
	return tasks, err
}
