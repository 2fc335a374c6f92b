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
	"syscall"
	"time"

	"scaler/autoscaler/simulate"
)

const (
	// inNamespace holds the path of a Python with the peers, in a run that has a network of its own.
	inNamespace = "SCALER_BENCH_PEERS"
	labScript   = "internal/testrig/slurm-lab"
	burstTasks  = 200
	burstPause  = 30 * time.Second
)

var jobEvent = regexp.MustCompile(`(?m)^\[(\S+)\] .*(Allocate|Started|_job_complete:|REQUEST_KILL_JOB) JobId=(\d+)`)

// labBursts runs two bursts on a real SLURM, with up to four pilots of four cores, and has the simulator predict that.
func labBursts(s *site) (err error) {
	python := os.Getenv(inNamespace)
	if python == "" {
		return rerunInNamespace()
	}
	dir := s.path("slurm")
	if _, err := outputOf(exec.Command("bash", labScript, "up", dir)); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.reset(), exec.Command("bash", labScript, "down", dir).Run()) }()
	root, err := os.Getwd()
	if err != nil {
		return err
	}
	s.env = []string{"SLURM_CONF=" + dir + "/etc/slurm.conf", "SCALER_SCHEDULER=slurm", "SCALER_MAX_NODES=4", "SCALER_NODE_CPUS=4"}
	var held float64
	metered := func(name string, run func() (float64, error)) []figure {
		return []figure{{name + ": time", "s", func() (took float64, err error) {
			if err = os.Truncate(dir+"/log/head.log", 0); err == nil {
				took, err = run()
			}
			log, readErr := os.ReadFile(dir + "/log/head.log")
			held = nodeSeconds(string(log))
			return took, errors.Join(err, readErr)
		}}, {name + ": held", "node-seconds", func() (float64, error) { return held, nil }}}
	}
	var prediction simulate.Result
	ours := metered("scaler", func() (took float64, err error) {
		took, prediction, err = scalerBursts(s)
		return took, err
	})
	theirs := metered("Dask", func() (float64, error) {
		output, err := outputOf(s.command(python, root+"/bench/python/bursts.py"))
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

func rerunInNamespace() error {
	if path, _ := exec.LookPath("/usr/sbin/slurmctld"); path == "" || os.Geteuid() != 0 {
		fmt.Println("  skipped: it needs root and Debian's SLURM")
		return nil
	}
	python, err := installPeers()
	self, selfErr := os.Executable()
	if err = errors.Join(err, selfErr); err != nil {
		return err
	}
	const script = `ip link set lo up && ip addr add 127.0.0.2/8 dev lo && exec "$@"`
	cmd := exec.Command("sh", "-c", script, "sh", self, fmt.Sprint("-rounds=", *rounds), "lab")
	cmd.Env = append(os.Environ(), inNamespace+"="+python, "PATH="+os.Getenv("PATH")+":/usr/sbin")
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = os.Stdout, os.Stderr, &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	return cmd.Run()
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
