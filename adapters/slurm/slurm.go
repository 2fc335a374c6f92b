// Package slurm runs jobs on SLURM 20.02 or later.
package slurm

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"scaler/adapters"
)

var (
	// Inherited from an enclosing job, these break the new one; SQUEUE_* and the like hide jobs.
	hidden = regexp.MustCompile(`^((SLURMD?|SQUEUE|SINFO|SCANCEL|SRUN)_\w*|SBATCH_(ARRAY_INX|WAIT|CLUSTERS|MEM_\w+|EXPORT|GRES|GPUS\w*)|CUDA_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ROCR_VISIBLE_DEVICES)=`)
	needed = regexp.MustCompile(`^SLURM_(CONF|CONF_SERVER|JWT)=`)

	noCluster = regexp.MustCompile(`Could not establish a configuration source|[Uu]nable to (process configuration file|status file)`)
	atLimit   = regexp.MustCompile(`MaxSubmit|GrpSubmit|Resource temporarily unavailable`)
	rejected  = regexp.MustCompile(`(?i)invalid|not available|can not be satisfied|violates|unrecognized option|mutually exclusive|permission denied|not permitted|more processors requested`)

	asksForMemory = regexp.MustCompile(`^--mem(=|$|-per)`)
	asksForGPUs   = regexp.MustCompile(`^(--gpus|-G|--gres=.*gpu|gpu:)`)
	// unusable arguments make more than one job, none at all, or one that sbatch waits for.
	unusable = regexp.MustCompile(`^(--array|-a|--wait$|-W$|--test-only|--wrap|--clusters|-M)`)

	// A site's wrapper may print a banner, and a federation adds ";cluster".
	submitted = regexp.MustCompile(`^(?:Submitted batch job )?(\d+)(?:;.*)?$`)
	listed    = regexp.MustCompile(`^(\d+)\|([^|]+)\|([A-Z_]+)\|(.*)$`)
)

var states = map[string]adapters.State{
	"PENDING": adapters.Pending, "CONFIGURING": adapters.Pending, "REQUEUED": adapters.Pending, "REQUEUE_HOLD": adapters.Pending,
	"RUNNING": adapters.Running, "SUSPENDED": adapters.Running, "STOPPED": adapters.Running,
	"COMPLETING": adapters.Ending, "STAGE_OUT": adapters.Ending,
	"COMPLETED": adapters.Ended, "CANCELLED": adapters.Ended, "FAILED": adapters.Ended, "NODE_FAIL": adapters.Ended,
	"BOOT_FAIL": adapters.Ended, "OUT_OF_MEMORY": adapters.Ended, "DEADLINE": adapters.Ended, "REVOKED": adapters.Ended,
	"PREEMPTED": adapters.Preempted, "TIMEOUT": adapters.Preempted,
}

// Adapter is the SLURM adapter.
type Adapter struct{ runner adapters.Runner }

// New returns an adapter that kills a command after the timeout.
func New(timeout time.Duration) *Adapter {
	return &Adapter{adapters.Runner{
		Timeout: timeout,
		Hidden:  func(entry string) bool { return hidden.MatchString(entry) && !needed.MatchString(entry) },
	}}
}

// PollInterval implements adapters.Adapter.
func (*Adapter) PollInterval() time.Duration { return 30 * time.Second }

// Submit implements adapters.Adapter. Options go on the command line, where they beat SBATCH_* variables.
func (a *Adapter) Submit(ctx context.Context, request adapters.Request) (string, error) {
	if i := slices.IndexFunc(request.Args, unusable.MatchString); i >= 0 {
		return "", fmt.Errorf("%w: a pilot's job cannot have %s: take it out of submit_args", adapters.ErrRejected, request.Args[i])
	}
	lines, err := a.runner.Run(ctx, adapters.Script(request), sbatch(request)...)
	switch {
	case adapters.Says(err, atLimit):
		return "", fmt.Errorf("%w: %w", adapters.ErrLimit, err)
	case adapters.Says(err, rejected):
		return "", fmt.Errorf("%w: %w", adapters.ErrRejected, err)
	case err != nil:
		return "", err
	}
	if len(lines) > 0 {
		if m := submitted.FindStringSubmatch(lines[len(lines)-1]); m != nil {
			return m[1], nil
		}
	}
	return "", fmt.Errorf("sbatch printed no job id: %.200q", strings.Join(lines, "\n"))
}

// sbatch puts the user's arguments after those that they may overrule, and before those that they may not.
func sbatch(request adapters.Request) []string {
	argv := []string{
		"sbatch", "--cpus-per-task=" + strconv.Itoa(request.CPUs),
		"--time=" + strconv.Itoa(int((request.Walltime+time.Minute-1)/time.Minute)),
	}
	if request.Partition != "" {
		argv = append(argv, "--partition="+request.Partition)
	}
	if request.Account != "" {
		argv = append(argv, "--account="+request.Account)
	}
	if (request.Memory > 0 || request.WholeNode) && !slices.ContainsFunc(request.Args, asksForMemory.MatchString) {
		argv = append(argv, fmt.Sprintf("--mem=%dM", (request.Memory+1<<20-1)>>20)) // 0 is all that the node has
	}
	if request.GPUs > 0 && !slices.ContainsFunc(request.Args, asksForGPUs.MatchString) {
		argv = append(argv, "--gres=gpu:"+strconv.Itoa(request.GPUs))
	}
	argv = append(argv, request.Args...)
	if exclude := slices.Clone(request.Exclude); len(exclude) > 0 {
		for i, host := range exclude {
			exclude[i], _, _ = strings.Cut(host, ".")
		}
		for _, arg := range request.Args { // the last --exclude replaces any before it
			if own, ok := strings.CutPrefix(arg, "--exclude="); ok {
				exclude = append(exclude, own)
			}
		}
		argv = append(argv, "--exclude="+strings.Join(exclude, ","))
	}
	return append(argv, "--parsable", "--job-name="+request.Name, "--nodes=1", "--ntasks=1",
		"--output="+literalFileName(request.Log), "--error="+literalFileName(request.Log), "--chdir=/",
		"--no-requeue") // a requeued job would come back under the id of a pilot that we have given up
}

// literalFileName keeps SLURM from expanding % patterns. A backslash anywhere turns them all off.
func literalFileName(path string) string {
	if strings.Contains(path, `\`) {
		return strings.ReplaceAll(path, `\`, `\\`)
	}
	return strings.ReplaceAll(path, "%", "%%")
}

// List implements adapters.Adapter. Asking by name finds jobs whose id we never learnt.
func (a *Adapter) List(ctx context.Context, jobs []adapters.Job) (map[string]adapters.Status, error) {
	names := make([]string, len(jobs))
	for i, job := range jobs {
		names[i] = job.Name
	}
	lines, err := a.runner.Run(ctx, "", "squeue", "--me", "--all", "--noheader", "--states=all",
		"--name="+strings.Join(names, ","), "--format=%i|%j|%T|%r")
	if err != nil {
		return nil, err
	}
	statuses := map[string]adapters.Status{}
	for _, line := range lines {
		m := listed.FindStringSubmatch(line)
		if m == nil { // passing over it could make a live job look forgotten
			return nil, fmt.Errorf("cannot read this line from squeue: %.200q", line)
		}
		status := adapters.Status{ID: m[1], State: states[m[3]], Detail: m[3]}
		if status.State == adapters.Pending && m[4] != "None" {
			status.Detail = m[4]
		}
		statuses[m[2]] = status
	}
	return statuses, nil
}

// Cancel implements adapters.Adapter.
func (a *Adapter) Cancel(ctx context.Context, jobs []adapters.Job) error {
	argv := []string{"scancel"}
	for _, job := range jobs {
		argv = append(argv, job.ID)
	}
	_, err := a.runner.Run(ctx, "", argv...)
	return err
}

// Grant implements adapters.Adapter. Before 23.02 only the controller knows when a job ends.
func (a *Adapter) Grant(ctx context.Context) (grant adapters.Grant) {
	variable := func(name string) int { return adapters.Number(os.Getenv(name)) }
	grant.CPUs = variable("SLURM_CPUS_ON_NODE")
	grant.Memory = int64(cmp.Or(variable("SLURM_MEM_PER_NODE"), variable("SLURM_MEM_PER_CPU")*grant.CPUs)) << 20
	end := os.Getenv("SLURM_JOB_END_TIME")
	if job := os.Getenv("SLURM_JOB_ID"); end == "" && job != "" {
		runner := a.runner
		runner.Timeout, runner.Env = 5*time.Second, []string{"SLURM_TIME_FORMAT=%s"}
		if lines, err := runner.Run(ctx, "", "squeue", "--noheader", "--jobs="+job, "--format=%e"); err == nil && len(lines) == 1 {
			end = lines[0]
		}
	}
	if seconds, err := strconv.ParseInt(end, 10, 64); err == nil {
		grant.End = time.Unix(seconds, 0)
	}
	return grant
}
