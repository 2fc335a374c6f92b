package main

import (
	"cmp"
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

// spawnRate runs /bin/true on all cores. scaler's time includes starting and stopping its server and pilot, and no peer's does.
func spawnRate(s *site) error {
	slots := runtime.NumCPU()
	fed := func(tasks int, argv ...string) entrant {
		return entrant{strings.Join(argv[:len(argv)-1], " "), func() (int, cost, error) {
			cmd := s.command(argv[0], argv[1:]...)
			cmd.Stdin = strings.NewReader(strings.Repeat("x\n", tasks))
			c, err := metered(cmd.Run)
			return tasks, c, err
		}}
	}
	entrants := []entrant{
		{"scaler", func() (int, cost, error) {
			err := s.reset()
			c, runErr := metered(func() error { return s.scaler("run", "--array=1-"+strconv.Itoa(spawnTasks), "/bin/true") })
			return spawnTasks, c, cmp.Or(err, runErr)
		}},
		{"a bare Go spawn loop", func() (int, cost, error) {
			c, err := metered(func() error { return spawnLoop(slots) })
			return spawnTasks, c, err
		}},
		fed(spawnTasks/2, "xargs", "-n1", "-P"+strconv.Itoa(slots), "/bin/true"),
	}
	if _, err := exec.LookPath("parallel"); err == nil {
		entrants = append(entrants, fed(1000, "parallel", "/bin/true"), fed(1000, "parallel", "--ungroup", "/bin/true"))
	}
	if hasHQ() {
		entrants = append(entrants, s.hqEntrants()...)
	}
	for _, tool := range []string{"HyperQueue", "HyperQueue tuned", "Dask", "Dask tuned", "Parsl", "Parsl tuned", "concurrent.futures threads", "multiprocessing"} {
		entrants = append(entrants, s.inPython(tool, "commands"))
	}
	standings, err := race("/bin/true", "tasks/s", entrants...)
	fmt.Println("  The loop's CPU is that of its children alone, so the rest of any other tool's is its own.")
	panels = append(panels, panel{"Short commands a second", standings})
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
