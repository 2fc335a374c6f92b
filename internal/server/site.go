package server

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"time"

	"scaler/adapters"
	"scaler/adapters/local"
	"scaler/adapters/slurm"
	"scaler/configs"
)

const (
	slurmScheduler = "slurm"
	commandTimeout = time.Minute
)

// NewAdapter returns the adapter of a scheduler that configs accepts.
func NewAdapter(scheduler string) adapters.Adapter {
	if scheduler == slurmScheduler {
		return slurm.New(commandTimeout)
	}
	return new(local.Adapter)
}

// Survey is what the schedulers have said about themselves.
type Survey struct {
	// Auto is the scheduler that was found by looking.
	Auto  string                         `json:"auto,omitempty"`
	Nodes map[string][]adapters.NodeType `json:"nodes"`
	// Used names the batch scheduler that this directory has ever used.
	Used string `json:"used_scheduler,omitempty"`
}

// Cover asks the schedulers of the pools, unless they have been asked.
func (s *Survey) Cover(ctx context.Context, pools []configs.Pool) error {
	for _, pool := range pools {
		var err error
		if pool.Scheduler != "" {
			err = s.ask(ctx, pool.Scheduler)
		} else if s.Auto == "" {
			s.Auto, err = s.look(ctx, pools)
		}
		if isAbsent(err) {
			return fmt.Errorf("cannot use %s here; load its module, or use --scheduler local: %w", pool.Scheduler, err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func isAbsent(err error) bool {
	return errors.Is(err, exec.ErrNotFound) || errors.Is(err, adapters.ErrNoCluster)
}

func (s *Survey) ask(ctx context.Context, scheduler string) error {
	if s.Nodes[scheduler] != nil {
		return nil
	}
	nodes, err := NewAdapter(scheduler).Discover(ctx)
	if err != nil {
		return err
	}
	known := map[string][]adapters.NodeType{scheduler: nodes} // a copy, as surveys are passed by value
	maps.Copy(known, s.Nodes)
	if s.Nodes = known; scheduler != configs.Local {
		s.Used = scheduler
	}
	return nil
}

// look finds the scheduler that auto stands for.
func (s *Survey) look(ctx context.Context, pools []configs.Pool) (string, error) {
	if err := s.ask(ctx, slurmScheduler); !isAbsent(err) {
		return slurmScheduler, err
	}
	if sign := s.signOfScheduler(pools); sign != "" {
		return "", fmt.Errorf("found no SLURM cluster to submit to, but %s, so this may be a login node: "+
			"load SLURM's module, or use --scheduler local to run tasks on this very machine", sign)
	}
	return configs.Local, s.ask(ctx, configs.Local)
}

// signOfScheduler says what suggests that this machine is part of a cluster, if anything does.
func (s *Survey) signOfScheduler(pools []configs.Pool) string {
	if s.Used != "" {
		return "this state directory has used " + s.Used
	}
	if slices.ContainsFunc(pools, func(p configs.Pool) bool { return p.Partition+p.Account != "" || p.SubmitArgs != nil }) {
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
