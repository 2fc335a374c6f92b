package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"time"

	"scaler/queue/sweep"
)

// mixedDispatch has a million rows with 1,000 distinct needs, against the same rows with the mean need.
func mixedDispatch(s *site) error {
	const tasks = 1_000_000
	var table strings.Builder
	table.WriteString("cpus,mem\n")
	random := rand.New(rand.NewPCG(1, 2))
	for range tasks {
		fmt.Fprintf(&table, "%d,%dM\n", 1+random.IntN(5), 100*(1+random.IntN(200)))
	}
	if err := os.WriteFile(s.path("rows.csv"), []byte(table.String()), 0o600); err != nil {
		return err
	}
	for _, runtime := range []time.Duration{time.Millisecond, time.Minute} {
		rate := func(cpus, mem string) func() (float64, error) {
			return func() (float64, error) {
				pilots, err := s.haunt(1000, sweep.Size{CPUs: 32, Mem: 128 << 30}, runtime)
				if err != nil {
					return 0, err
				}
				err = s.scaler("submit", "--paused", "--csv=rows.csv", "--cpus="+cpus, "--mem="+mem, "true")
				defer pilots.stop()
				err = errors.Join(err, s.scaler("resume", "1"))
				return pilots.rateUntil(tasks, 30*time.Second), err
			}
		}
		rates, err := compare(
			figure{fmt.Sprintf("1,000 distinct needs, reported as %s each", runtime), "tasks/s", rate("{cpus}", "{mem}")},
			figure{"all alike", "tasks/s", rate("3", "10050M")},
		)
		if err != nil {
			return err
		}
		fmt.Printf("  distinct needs keep %.2f of the rate\n", rates[0]/rates[1])
	}
	return nil
}

// watchCost is all that a pilot does while 128 tasks of two processes each run under a memory limit.
func watchCost(s *site) error {
	err := errors.Join(s.scaler("up", "--node-cpus=128", "--max-nodes=1"), s.scaler("submit", "--array=1-128", "--mem=100M", "--shell", "sleep 3600; true"))
	if err != nil {
		return err
	}
	found, err := s.await(func(found status) bool { return found.Tasks.Running == 128 })
	if err != nil {
		return err
	}
	time.Sleep(2 * time.Second)
	return report(figure{"the whole pilot, with 128 running tasks", "% of a core", func() (float64, error) { return coreShare(found.Pilots[0].PID, 5*time.Second) }})
}
