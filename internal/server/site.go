package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"

	"scaler/adapters"
	"scaler/adapters/local"
	"scaler/adapters/slurm"
	"scaler/autoscaler"
	"scaler/configs"
	"scaler/internal/units"
)

const (
	localScheduler = "local"
	slurmScheduler = "slurm"
	commandTimeout = time.Minute
	// defaultWalltime is for a partition that has no limit.
	defaultWalltime = 24 * time.Hour
)

// NewAdapter returns the adapter of a scheduler that configs accepts.
func NewAdapter(scheduler string) adapters.Adapter {
	if scheduler == slurmScheduler {
		return slurm.New(commandTimeout)
	}
	return new(local.Adapter)
}

// setup is a server's settings with what was discovered for them. It is saved, so that a server can
// start again, to carry on or to cancel its jobs, while the scheduler does not answer.
type setup struct {
	configs.Cluster
	// The partition's node size and time limit.
	PartitionCPUs int           `json:"partition_cpus"`
	TimeLimit     time.Duration `json:"time_limit,omitempty"`
	// Standing says that `up` asked for these settings, and that no `down` has followed.
	Standing bool `json:"standing,omitempty"`
	// UsedScheduler names the batch scheduler that this directory has ever used.
	UsedScheduler string `json:"used_scheduler,omitempty"`
}

// discover works out a setup from the given settings alone.
func discover(ctx context.Context, given configs.Given, usedScheduler string) (setup, error) {
	cluster, err := configs.Defaults().With(given)
	if err != nil {
		return setup{}, err
	}
	auto := cluster.Scheduler == configs.Auto
	if auto {
		cluster.Scheduler = slurmScheduler
	}
	partition, err := NewAdapter(cluster.Scheduler).Discover(ctx, cluster.Partition)
	if absent := errors.Is(err, exec.ErrNotFound) || errors.Is(err, adapters.ErrNoCluster); absent && auto {
		if sign := signOfScheduler(cluster, usedScheduler); sign != "" {
			return setup{}, fmt.Errorf("found no SLURM cluster to submit to, but %s, so this may be a login node: "+
				"load SLURM's module, or use --scheduler local to run tasks on this very machine", sign)
		}
		cluster.Scheduler = localScheduler
		partition, err = NewAdapter(localScheduler).Discover(ctx, "")
	} else if absent {
		err = fmt.Errorf("cannot use SLURM here; load its module, or use --scheduler local: %w", err)
	}
	if err != nil {
		return setup{}, err
	}
	found := setup{Cluster: cluster, PartitionCPUs: partition.CPUs, TimeLimit: partition.TimeLimit, UsedScheduler: usedScheduler}
	if cluster.Scheduler != localScheduler {
		found.Partition, found.UsedScheduler = partition.Name, cluster.Scheduler
	}
	return found, found.check()
}

// signOfScheduler says what suggests that this machine is part of a cluster, if anything does.
func signOfScheduler(cluster configs.Cluster, usedScheduler string) string {
	if usedScheduler != "" {
		return "this state directory has used " + usedScheduler
	}
	if cluster.Partition != "" || cluster.Account != "" {
		return "a partition or an account was named"
	}
	for _, name := range []string{"SLURM_CONF", "SLURM_JOB_ID", "PBS_JOBID", "PBS_SERVER", "PBS_EXEC", "LSB_JOBID", "LSF_ENVDIR", "SGE_ROOT"} {
		if os.Getenv(name) != "" {
			return name + " is set"
		}
	}
	for _, command := range []string{"qsub", "bsub"} {
		if _, err := exec.LookPath(command); err == nil {
			return command + " (of a scheduler that scaler does not support) is on PATH"
		}
	}
	return ""
}

func (s setup) check() error {
	switch {
	case s.Scheduler == localScheduler && s.Partition+s.Account != "":
		return errors.New("local pilots have no partition or account: leave those out, or use --scheduler slurm")
	case s.TimeLimit > 0 && s.Walltime > s.TimeLimit: // by default SLURM accepts such a job, and never starts it
		return fmt.Errorf("--walltime is %s, but partition %s allows %s", units.FormatDuration(s.Walltime), s.Partition, units.FormatDuration(s.TimeLimit))
	}
	return nil
}

func (s setup) pool() autoscaler.Pool {
	pool := autoscaler.Pool{
		Name: cmp.Or(s.Partition, localScheduler), Scheduler: s.Scheduler, Partition: s.Partition, Account: s.Account,
		CPUs: cmp.Or(s.NodeCPUs, s.PartitionCPUs), Memory: s.NodeMem, Walltime: s.Walltime, MaxNodes: s.MaxNodes,
	}
	pool.WholeNode = pool.CPUs >= s.PartitionCPUs
	if s.Scheduler != localScheduler {
		pool.Walltime = cmp.Or(s.Walltime, s.TimeLimit, defaultWalltime)
	} else if s.NodeCPUs == 0 {
		pool.MaxNodes = 1 // which has all of the machine's real cores
	}
	return pool
}

func (s setup) policy() autoscaler.Policy {
	return autoscaler.Policy{Pools: []autoscaler.Pool{s.pool()}, MaxNodes: s.MaxNodes, IdleTimeout: s.IdleTimeout}
}

// String says where tasks will run, and how much may be held for them.
func (s setup) String() string {
	pool := s.pool()
	cores := units.Count(pool.CPUs, "core")
	switch {
	case s.Scheduler == localScheduler && s.NodeCPUs == 0:
		return "local, on this machine's " + cores
	case s.Scheduler == localScheduler:
		return fmt.Sprintf("local, up to %s of %s (--max-nodes)", units.Count(pool.MaxNodes, "pilot"), cores)
	}
	text := fmt.Sprintf("%s partition %s", s.Scheduler, s.Partition)
	if s.Account != "" {
		text += ", account " + s.Account
	}
	return fmt.Sprintf("%s, up to %s (--max-nodes) of %s, %s at a time", text, units.Count(pool.MaxNodes, "node"), cores, units.FormatDuration(pool.Walltime))
}
