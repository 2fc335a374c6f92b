package slurm

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"time"

	"scaler/adapters"
)

// Grant implements adapters.Insider. The end is there from 23.02 on.
func (*Adapter) Grant() adapters.Grant {
	cpus := adapters.Variable("SLURM_CPUS_ON_NODE")
	return adapters.Grant{JobID: os.Getenv("SLURM_JOB_ID"), CPUs: cpus, Memory: memoryOf(cpus), End: fromEpoch(os.Getenv("SLURM_JOB_END_TIME"))}
}

func memoryOf(cpus int) int64 {
	return int64(cmp.Or(adapters.Variable("SLURM_MEM_PER_NODE"), adapters.Variable("SLURM_MEM_PER_CPU")*cpus)) << 20
}

func fromEpoch(text string) (t time.Time) {
	if seconds := adapters.Number(text); seconds > 0 {
		t = time.Unix(int64(seconds), 0)
	}
	return t
}

// repeated matches an entry of a list such as 24(x2),2.
var repeated = regexp.MustCompile(`(\d+)(?:\(x(\d+)\))?`)

// Allocation implements adapters.Insider.
func (a *Adapter) Allocation(ctx context.Context) (adapters.Allocation, error) {
	grant := a.Grant()
	allocation := adapters.Allocation{End: grant.End}
	hosts, err := a.runner.Run(ctx, "scontrol", "show", "hostnames", os.Getenv("SLURM_JOB_NODELIST"))
	if err != nil {
		return allocation, err
	}
	var cpus []int
	for _, m := range repeated.FindAllStringSubmatch(os.Getenv("SLURM_JOB_CPUS_PER_NODE"), -1) {
		cpus = append(cpus, slices.Repeat([]int{adapters.Number(m[1])}, max(1, adapters.Number(m[2])))...)
	}
	if len(cpus) != len(hosts) || len(hosts) == 0 {
		return allocation, fmt.Errorf("SLURM_JOB_CPUS_PER_NODE (%q) does not match the job's nodes, %v", os.Getenv("SLURM_JOB_CPUS_PER_NODE"), hosts)
	}
	for i, host := range hosts {
		allocation.Nodes = append(allocation.Nodes, adapters.Node{Host: host, Index: i, CPUs: cpus[i], Memory: memoryOf(cpus[i])})
	}
	if grant.End.IsZero() {
		runner := a.runner
		runner.Env = []string{"SLURM_TIME_FORMAT=%s"}
		if lines, _ := runner.Run(ctx, "squeue", "--noheader", "--jobs="+grant.JobID, "--format=%e"); len(lines) == 1 { // it can do without
			allocation.End = fromEpoch(lines[0])
		}
	}
	return allocation, nil
}

// Launch implements adapters.Insider. Every option that the job's own variables could set is given.
// Overlapping lets it run beside an interactive shell; versions without that option ignore the variable.
func (*Adapter) Launch(node adapters.Node, script string) []string {
	return []string{
		"env", "-u", "SLURM_TRES_PER_TASK", "SLURM_OVERLAP=1", "srun", "--nodes=1", "--ntasks=1", "--ntasks-per-node=1", "--nodelist=" + node.Host,
		"--cpus-per-task=" + strconv.Itoa(node.CPUs), "--cpu-bind=none", "--mpi=none", "--export=ALL", "--input=none", "--chdir=/", "--job-name=scaler",
		"/bin/sh", script,
	}
}
