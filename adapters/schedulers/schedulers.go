// Package schedulers knows every adapter by name.
package schedulers

import (
	"slices"
	"time"

	"scaler/adapters"
	"scaler/adapters/allocation"
	"scaler/adapters/custom"
	"scaler/adapters/local"
	"scaler/adapters/lsf"
	"scaler/adapters/pbs"
	"scaler/adapters/slurm"
)

// The names.
const (
	Slurm      = "slurm"
	PBS        = "pbs"
	LSF        = "lsf"
	Custom     = "custom"
	Allocation = "allocation"
	Local      = "local"
)

// Batch lists the schedulers that can be found by looking. SLURM is first, since it can imitate the others' commands.
var Batch = []string{Slurm, PBS, LSF}

// CommandTimeout is when a scheduler's command is killed.
const CommandTimeout = time.Minute

// Dialects are the settings that some adapters take.
type Dialects struct {
	LSF    lsf.Settings    `json:"lsf,omitzero"`
	Custom custom.Settings `json:"custom,omitzero"`
}

// New returns the adapter of that name.
func (d Dialects) New(name string) adapters.Adapter {
	switch name {
	case Slurm:
		return slurm.New(CommandTimeout)
	case PBS:
		return pbs.New(CommandTimeout)
	case LSF:
		return lsf.New(CommandTimeout, d.LSF)
	case Custom:
		return custom.New(CommandTimeout, d.Custom)
	case Allocation:
		_, job := Enclosing()
		return allocation.New(job)
	}
	return new(local.Adapter)
}

// Inside returns the view from inside a job of the named scheduler, or nil if this is in none.
func Inside(name string) adapters.Insider {
	if !slices.Contains(Batch, name) {
		return nil
	}
	if job := (Dialects{}).New(name).(adapters.Insider); job.Grant().JobID != "" {
		return job
	}
	return nil
}

// Enclosing returns the job that this process is in, with a name that is unique on the cluster, or nothing.
func Enclosing() (name string, job adapters.Insider) {
	for _, scheduler := range Batch {
		if job := Inside(scheduler); job != nil {
			return scheduler + "-" + job.Grant().JobID, job
		}
	}
	return "", nil
}
