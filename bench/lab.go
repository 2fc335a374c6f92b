package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"time"

	"scaler/autoscaler/simulate"
)

const (
	labScript  = "internal/testrig/slurm-lab"
	burstTasks = 200
	burstPause = 30 * time.Second
)

var jobEvent = regexp.MustCompile(`(?m)^\[(\S+)\] .*(Allocate|Started|_job_complete:|REQUEST_KILL_JOB) JobId=(\d+)`)

// onLab runs work with a real SLURM as the scheduler.
func (s *site) onLab(work func() error) (err error) {
	if _, err := exec.LookPath("slurmctld"); err != nil {
		fmt.Println("  skipped: it needs Debian's SLURM, and root")
		return nil //nolint:nilerr // the other benchmarks can go on
	}
	dir := s.path("slurm")
	if _, err := outputOf(exec.Command("bash", labScript, "up", dir)); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.reset(), exec.Command("bash", labScript, "down", dir).Run()) }()
	s.env = []string{"SLURM_CONF=" + dir + "/etc/slurm.conf", "SCALER_SCHEDULER=slurm", "SCALER_MAX_NODES=4", "SCALER_NODE_CPUS=4"}
	return work()
}

// labBursts runs two bursts on a real SLURM, with up to four pilots of four cores, and has the simulator predict that.
func labBursts(s *site) error { return s.onLab(func() error { return compareBursts(s) }) }

func compareBursts(s *site) error {
	root, err := os.Getwd()
	if err != nil {
		return err
	}
	dir := s.path("slurm")
	metered := func(name string, run func() (float64, error)) []figure {
		return several(func() ([]float64, error) {
			err := os.Truncate(dir+"/log/head.log", 0)
			took, runErr := run()
			log, readErr := os.ReadFile(dir + "/log/head.log")
			return []float64{took, nodeSeconds(string(log))}, errors.Join(err, runErr, readErr)
		}, name+": time", "s", name+": held", "node-seconds")
	}
	var prediction simulate.Result
	ours := metered("scaler", func() (took float64, err error) {
		took, prediction, err = scalerBursts(s)
		return took, err
	})
	theirs := metered("Dask", func() (float64, error) {
		output, err := outputOf(s.command(peersPython(), root+"/bench/python/bursts.py"))
		if err != nil {
			return 0, err
		}
		return strconv.ParseFloat(strings.TrimSpace(string(output)), 64)
	})
	if err := report(append(ours, theirs...)...); err != nil {
		return err
	}
	fmt.Printf("  simulated, with the wait and boot that scaler saw: %.1f s, %.1f node-seconds\n", prediction.Burst, prediction.Held*3600/4)
	return nil
}

func scalerBursts(s *site) (took float64, prediction simulate.Result, err error) {
	if err := errors.Join(s.reset(), s.scaler("up")); err != nil {
		return 0, prediction, err
	}
	burst := func() error { return s.scaler("run", fmt.Sprint("--array=1-", burstTasks), "sleep", "1") }
	took, err = seconds(func() error {
		err := burst()
		time.Sleep(burstPause)
		return errors.Join(err, burst())
	})
	seen, statusErr := s.await(func(found status) bool { return len(found.Pilots) == 0 })
	if err = errors.Join(err, statusErr); err != nil {
		return 0, prediction, err
	}
	predict := func(trace string) error {
		writeErr := os.WriteFile(s.path("trace.csv"), []byte(trace), 0o600)
		text, err := s.output("simulate", "trace.csv", "--json", fmt.Sprintf("--queue-wait=%fs", seen.Pools[0].Wait), fmt.Sprintf("--boot=%fs", seen.Pools[0].Boot))
		return errors.Join(writeErr, err, json.Unmarshal(text, &prediction))
	}
	first := "submit_s,runtime_s\n" + strings.Repeat("0,1\n", burstTasks)
	if err = predict(first); err == nil {
		err = predict(first + strings.Repeat(fmt.Sprintf("%f,1\n", prediction.Burst+burstPause.Seconds()), burstTasks))
	}
	return took, prediction, err
}

// nodeSeconds sums the time from each job's start to its end or cancellation, by the controller's own log.
func nodeSeconds(log string) (total float64) {
	started := map[string]time.Time{}
	for _, match := range jobEvent.FindAllStringSubmatch(log, -1) {
		at, _ := time.Parse("2006-01-02T15:04:05.000", match[1]) // that is SLURM's default form
		if job := match[3]; match[2] == "Allocate" || match[2] == "Started" {
			started[job] = at
		} else if began, running := started[job]; running {
			total += at.Sub(began).Seconds()
			delete(started, job)
		}
	}
	return total
}
