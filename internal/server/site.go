package server

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"

	"scaler/adapters"
	"scaler/adapters/schedulers"
	"scaler/configs"
)

// Survey is what the schedulers have said about themselves.
type Survey struct {
	// Auto is the scheduler that was found by looking.
	Auto  string                         `json:"auto,omitempty"`
	Nodes map[string][]adapters.NodeType `json:"nodes"`
	// Job is the batch job that was surveyed from inside.
	Job string `json:"job,omitempty"`
	// Used names the batch scheduler that this directory has ever used.
	Used string `json:"used_scheduler,omitempty"`
}

// Cover asks the schedulers of the pools, unless they have been asked.
func (s *Survey) Cover(ctx context.Context, pools []configs.Pool, dialects schedulers.Dialects) error {
	for _, pool := range pools {
		var err error
		if pool.Scheduler != "" {
			err = s.ask(ctx, pool.Scheduler, dialects)
		} else if s.Auto == "" {
			s.Auto, err = s.look(ctx, pools, dialects)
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

func (s *Survey) ask(ctx context.Context, scheduler string, dialects schedulers.Dialects) error {
	if s.Nodes[scheduler] != nil {
		return nil
	}
	nodes, err := dialects.New(scheduler).Discover(ctx)
	if err != nil {
		return err
	}
	known := map[string][]adapters.NodeType{scheduler: nodes} // a copy, as surveys are passed by value
	maps.Copy(known, s.Nodes)
	if s.Nodes = known; scheduler != schedulers.Local {
		s.Used = scheduler
	}
	if scheduler == schedulers.Allocation {
		s.Job, _ = schedulers.Enclosing()
	}
	return nil
}

// look finds the scheduler that auto stands for.
func (s *Survey) look(ctx context.Context, pools []configs.Pool, dialects schedulers.Dialects) (string, error) {
	for _, scheduler := range schedulers.Batch {
		if err := s.ask(ctx, scheduler, dialects); !isAbsent(err) {
			return scheduler, err
		}
	}
	if sign := s.signOfScheduler(pools); sign != "" {
		return "", fmt.Errorf("found no SLURM, PBS or LSF cluster to submit to, but %s, so this may be a login node: "+
			"load the scheduler's module, describe another as `custom`, or use --scheduler local to run tasks on this very machine", sign)
	}
	return schedulers.Local, s.ask(ctx, schedulers.Local, dialects)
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
	for _, command := range []string{"qsub", "bsub", "condor_submit", "oarsub", "pjsub", "flux"} {
		if _, err := exec.LookPath(command); err == nil {
			return command + " is on PATH"
		}
	}
	return ""
}

// OwnJob names the batch job whose nodes the choices would use, if this is inside one. A task's is its pilot's, not its own.
func OwnJob(choices configs.Choices) string {
	if job, _ := schedulers.Enclosing(); choices.WouldUseOwnJob() && os.Getenv("SCALER_PILOT") == "" {
		return job
	}
	return ""
}

// outlived reports whether the survey is of a job that this process is not in.
func (s *Survey) outlived() bool {
	job, _ := schedulers.Enclosing()
	return s.Job != "" && s.Job != job
}
