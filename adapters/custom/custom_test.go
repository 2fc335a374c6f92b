package custom_test

import (
	"testing"
	"time"

	"scaler/adapters"
	"scaler/adapters/adaptertest"
	"scaler/adapters/custom"
	"scaler/internal/testrig"
)

func TestMain(m *testing.M) { testrig.Main(m, nil) }

// asSlurm describes SLURM as a site would describe a scheduler of its own.
var asSlurm = custom.Settings{
	Submit: `sbatch --job-name={name} --cpus-per-task={cpus} --time={walltime_min} --output=/dev/null "$@"`,
	List:   `squeue --me --noheader --format='%i|%j|%T|%r' | tr '|' ' '`,
	Cancel: `scancel {id}`, Rejected: "(?i)invalid", Limit: "temporarily",
	States: map[string]string{"PENDING": "pending", "RUNNING": "running", "COMPLETING": "ending"},
}

func TestContractOnRealSlurm(t *testing.T) {
	adaptertest.Use(t, testrig.NewLab(t).Env())
	adaptertest.Contract(t, func() adapters.Adapter { return custom.New(time.Minute, asSlurm) })
}

func TestFailures(t *testing.T) {
	cluster, adapter := adaptertest.OnFake(t, "slurm"), custom.New(3*time.Second, asSlurm)
	adaptertest.SortsFailures(t, cluster, adapter, "sbatch", []adaptertest.Failure{
		{Transcript: "slurm/reject", Text: "-p nosuch", Kind: adapters.ErrRejected},
		{Transcript: "slurm/limits", Text: "Resource temporarily unavailable", Kind: adapters.ErrLimit},
		{Transcript: "slurm/controller-down", Text: "Unable to contact"},
	})
	adaptertest.DistrustsPolls(t, cluster, adapter, "squeue", testrig.Recorded(t, "slurm/controller-down", "squeue -h --me"))
}
