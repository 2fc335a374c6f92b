package server

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/hashicorp/go-hclog"

	"scaler/adapters"
	"scaler/autoscaler"
	"scaler/internal/statedir"
	"scaler/internal/units"
	"scaler/queue/ledger"
	"scaler/queue/sweep"
)

// SpreadCommand is the hidden command that is the process of a job with several nodes.
const SpreadCommand = "spread"

// Jobs says what a pilot's job runs.
type Jobs struct {
	executable string
	dir        statedir.Dir
	level      hclog.Level
}

// NewJobs returns jobs that run this very program.
func NewJobs(dir statedir.Dir, level hclog.Level) (Jobs, error) {
	executable, err := os.Executable()
	return Jobs{executable, dir, level}, err
}

// Log implements autoscaler.Jobs.
func (j Jobs) Log(pilot string) string { return j.dir.PilotLog(pilot) }

// Request implements autoscaler.Jobs.
func (j Jobs) Request(pool autoscaler.Pool, asked ledger.Job, name string, pilots []string) (job adapters.Request, parts []adapters.Request) {
	pool.Size, pool.Walltime, pool.WholeNode = asked.Asked, asked.Walltime, pool.WholeNode && asked.Asked.Mem == pool.Size.Mem
	job = adapters.Request{
		Name: name, Log: j.Log(pilots[0]), Partition: pool.Partition, Account: pool.Account, Nodes: len(pilots),
		CPUs: pool.Size.CPUs, GPUs: pool.Size.GPUs / sweep.WholeGPU, Memory: pool.Size.Mem, WholeNode: pool.WholeNode,
		Walltime: pool.Walltime, Args: pool.SubmitArgs, Argv: []string{j.executable, SpreadCommand},
	}
	for _, pilot := range pilots {
		parts = append(parts, adapters.Request{Argv: j.pilotArgv(pilot, pool), Log: j.Log(pilot), Setup: pool.Setup})
		job.Argv = append(job.Argv, adapters.ScriptFile(j.Log(pilot)))
	}
	if len(pilots) == 1 {
		job.Argv, job.Setup, parts = parts[0].Argv, pool.Setup, nil
	}
	return job, parts
}

// pilotArgv tells a pilot what was asked for it.
func (j Jobs) pilotArgv(pilot string, pool autoscaler.Pool) []string {
	argv := []string{
		j.executable, "pilot", "--dir=" + string(j.dir), "--log-level=" + j.level.String(), "--id=" + pilot, "--in=" + pool.Scheduler,
		"--time=" + pool.Walltime.String(), "--cpus=" + strconv.Itoa(pool.Size.CPUs), "--gpus=" + strconv.Itoa(pool.Size.GPUs/sweep.WholeGPU),
	}
	if pool.Size.Mem > 0 {
		argv = append(argv, "--mem="+units.ExactSize(pool.Size.Mem))
	}
	for _, name := range slices.Sorted(maps.Keys(pool.Size.Resources)) {
		argv = append(argv, fmt.Sprintf("--resource=%s=%d", name, pool.Size.Resources[name]))
	}
	if !pool.Until.IsZero() {
		argv = append(argv, "--until="+pool.Until.Format(time.RFC3339))
	}
	if pool.Pretends {
		argv = append(argv, "--pretend")
	}
	if len(pool.Setup) > 0 {
		argv = append(argv, "--after-setup")
	}
	return argv
}
