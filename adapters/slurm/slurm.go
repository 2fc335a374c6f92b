// Package slurm runs jobs on SLURM 20.02 or later.
package slurm

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"scaler/adapters"
)

var (
	noCluster = regexp.MustCompile(`Could not establish a configuration source|[Uu]nable to (process configuration file|status file)`)
	replies   = adapters.Replies{
		ID:       regexp.MustCompile(`^(?:Submitted batch job )?(\d+)(?:;.*)?$`), // a federation adds ";cluster"
		Limit:    regexp.MustCompile(`MaxSubmit|GrpSubmit|Resource temporarily unavailable|partition not available`),
		Rejected: regexp.MustCompile(`(?i)invalid|not available|can not be satisfied|violates|unrecognized option|mutually exclusive|permission denied|not permitted|more processors requested`),
	}
	asksForMemory = regexp.MustCompile(`^--mem(=|$|-per)`)
	asksForGPUs   = regexp.MustCompile(`^(--gpus|-G|--gres=.*gpu|gpu:)`)
	unusable      = regexp.MustCompile(`^(--array|-a|--wait$|-W$|--test-only|--wrap|--clusters|-M)`)

	listed   = regexp.MustCompile(`^(\d+)\|([^|]+)\|([A-Z_]+)\|(.*)$`)
	hopeless = regexp.MustCompile(`^(Partition(TimeLimit|NodeLimit|Config)|BadConstraints|Invalid(Account|QOS)|(Account|QOS)NotAllowed|` +
		`DependencyNeverSatisfied|MaxMemPerLimit|(QOS|Assoc)Max\w+Per(Job|Node)\w*|QOSMin\w+|launch failed requeued held)$`)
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
func New(timeout time.Duration) *Adapter { return &Adapter{adapters.Runner{Timeout: timeout}} }

// PollInterval implements adapters.Adapter.
func (*Adapter) PollInterval() time.Duration { return adapters.SharedPoll }

// Submit implements adapters.Adapter.
func (a *Adapter) Submit(ctx context.Context, request adapters.Request) (string, error) {
	return a.runner.Submit(ctx, a, request, replies)
}

// Prepare implements adapters.Adapter. Options go on the command line, where they beat SBATCH_*
// variables, and after the user's, so that the job is the size that the planner counts on.
func (*Adapter) Prepare(_ context.Context, request adapters.Request) (adapters.Call, error) {
	argv := slices.Concat([]string{"sbatch"}, adapters.Option("--partition=", request.Partition), adapters.Option("--account=", request.Account), request.Args)
	argv = append(argv, "--parsable", "--job-name="+request.Name, "--nodes="+strconv.Itoa(request.Nodes), "--ntasks="+strconv.Itoa(request.Nodes),
		"--cpus-per-task="+strconv.Itoa(request.CPUs), "--time="+strconv.Itoa(adapters.Minutes(request.Walltime)))
	switch {
	case slices.ContainsFunc(request.Args, asksForMemory.MatchString):
	case request.WholeNode: // the site may keep some of what sinfo reports
		argv = append(argv, "--mem=0")
	case request.Memory > 0:
		argv = append(argv, fmt.Sprintf("--mem=%dM", adapters.Megabytes(request.Memory)))
	}
	if request.GPUs > 0 && !slices.ContainsFunc(request.Args, asksForGPUs.MatchString) {
		argv = append(argv, "--gres=gpu:"+strconv.Itoa(request.GPUs))
	}
	if request.Nodes > 1 {
		argv = append(argv, "--no-kill") // losing one node need not cost the others
	}
	if request.After != "" {
		argv = append(argv, "--dependency=afterany:"+request.After)
	}
	argv = append(argv, adapters.Option("--exclude=", excluded(request))...)
	argv = append(argv, "--output="+literalFileName(request.Log), "--error="+literalFileName(request.Log), "--open-mode=append", "--chdir=/",
		"--no-requeue") // a requeued job would come back under the id of a pilot that we have given up
	return adapters.Call{Argv: argv, Stdin: adapters.Script(request)}, adapters.Refuse(request, unusable)
}

// excluded repeats the user's own list, since the last --exclude replaces any before it.
func excluded(request adapters.Request) string {
	var hosts []string
	for _, host := range request.Exclude {
		hosts = append(hosts, adapters.ShortHost(host))
	}
	for _, arg := range request.Args {
		if own, ok := strings.CutPrefix(arg, "--exclude="); ok && hosts != nil {
			hosts = append(hosts, own)
		}
	}
	return strings.Join(hosts, ",")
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
	lines, err := a.runner.Run(ctx, "squeue", "--me", "--all", "--noheader", "--states=all", "--name="+strings.Join(names, ","), "--format=%i|%j|%T|%r")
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
			if status.Detail = m[4]; hopeless.MatchString(m[4]) {
				status.State = adapters.Stuck
			}
		}
		statuses[m[2]] = status
	}
	return statuses, nil
}

// Cancel implements adapters.Adapter.
func (a *Adapter) Cancel(ctx context.Context, jobs []adapters.Job) error {
	_, err := a.runner.Run(ctx, append([]string{"scancel"}, adapters.IDs(jobs)...)...)
	return err
}
