package main

import (
	"encoding/csv"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sync/errgroup"
)

const spawnTasks = 20_000

// spawnRate runs /bin/true on all cores. scaler's time includes starting and stopping its server and pilot.
func spawnRate(s *site) error {
	slots := runtime.NumCPU()
	xargs := func() error {
		cmd := exec.Command("xargs", "-n1", "-P"+strconv.Itoa(slots), "/bin/true")
		cmd.Stdin = strings.NewReader(strings.Repeat("x\n", spawnTasks))
		return cmd.Run()
	}
	times, err := compare(
		figure{"scaler run, 20,000 /bin/true", "s", func() (float64, error) {
			return s.cold("run", "--array=1-"+strconv.Itoa(spawnTasks), "/bin/true")
		}},
		figure{"xargs -P", "s", func() (float64, error) { return seconds(xargs) }},
		figure{"bare Go spawn loop", "s", func() (float64, error) { return seconds(func() error { return spawnLoop(slots) }) }},
	)
	if err == nil {
		fmt.Printf("  against xargs: scaler %.2fx, the bare loop %.2fx\n", times[1]/times[0], times[1]/times[2])
	}
	return err
}

func spawnLoop(slots int) error {
	var group errgroup.Group
	attributes := &syscall.ProcAttr{Env: os.Environ()}
	for slot := range slots {
		group.Go(func() error {
			for i := slot; i < spawnTasks; i += slots {
				pid, err := syscall.ForkExec("/bin/true", []string{"true"}, attributes)
				if err == nil {
					_, err = syscall.Wait4(pid, nil, 0, nil)
				}
				if err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// traceReplay sleeps through a trace's runtimes on 32 slots, from a cold start.
func traceReplay(s *site) error {
	if *traceFile == "" {
		fmt.Println("  skipped: name a trace with -trace")
		return nil
	}
	text, err := os.ReadFile(*traceFile)
	if err == nil {
		err = os.WriteFile(s.path("trace.csv"), text, 0o600)
	}
	if err != nil {
		return err
	}
	ideal, err := listSchedule(string(text), 32)
	if err != nil {
		return fmt.Errorf("%s: %w", *traceFile, err)
	}
	times, err := compare(figure{"scaler run, 4 pilots of 8 slots", "s", func() (float64, error) {
		return s.cold("run", "--max-nodes=4", "--node-cpus=8", "--csv=trace.csv", "sleep", "{runtime_s}")
	}})
	if err == nil {
		fmt.Printf("  ideal list scheduling takes %.3f s: scaler takes %.1f%% more\n", ideal, 100*(times[0]/ideal-1))
	}
	return err
}

// listSchedule returns when the last task ends, if each in turn takes the slot that is free first.
func listSchedule(trace string, slots int) (float64, error) {
	records, err := csv.NewReader(strings.NewReader(trace)).ReadAll()
	if err != nil {
		return 0, err
	} else if len(records) < 2 || !slices.Contains(records[0], "runtime_s") {
		return 0, errors.New("it needs a header with runtime_s, and rows")
	}
	free, column := make([]float64, slots), slices.Index(records[0], "runtime_s")
	for _, record := range records[1:] {
		runtime, err := strconv.ParseFloat(record[column], 64)
		if err != nil {
			return 0, err
		}
		free[slices.Index(free, slices.Min(free))] += runtime
	}
	return slices.Max(free), nil
}
