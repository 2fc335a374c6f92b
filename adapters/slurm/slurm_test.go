package slurm_test

import (
	"reflect"
	"slices"
	"testing"
	"time"

	"scaler/adapters"
	"scaler/adapters/adaptertest"
	"scaler/adapters/slurm"
	"scaler/internal/testrig"
	"scaler/internal/testrig/fake"
)

func TestMain(m *testing.M) { testrig.Main(m, nil) }

func newAdapter() adapters.Adapter { return slurm.New(time.Minute) }

func useFake(t *testing.T) *fake.Cluster { return adaptertest.OnFake(t, "slurm") }

func TestContractOnRealSlurm(t *testing.T) {
	adaptertest.Use(t, append(testrig.NewLab(t).Env(), "SQUEUE_PARTITION=gpu", "SQUEUE_STATES=PD"))
	adaptertest.Contract(t, newAdapter)
}

func TestContractOnTheFake(t *testing.T) {
	useFake(t)
	adaptertest.Contract(t, newAdapter)
}

func TestFailures(t *testing.T) {
	cluster := useFake(t)
	failures := []adaptertest.Failure{
		{Transcript: "slurm/limits", Text: "Resource temporarily unavailable", Kind: adapters.ErrLimit},
		{Transcript: "slurm/controller-down", Text: "Unable to contact"},
		{Transcript: "slurm/controller-down", Text: "-J ghost"},
	}
	for _, text := range []string{"-p nosuch", "--mem 100G", "-t 2:00:00", "--nosuch"} {
		failures = append(failures, adaptertest.Failure{Transcript: "slurm/reject", Text: text, Kind: adapters.ErrRejected})
	}
	adaptertest.SortsFailures(t, cluster, newAdapter(), "sbatch", failures)
	adaptertest.DistrustsPolls(t, cluster, slurm.New(3*time.Second), "squeue", testrig.Recorded(t, "slurm/controller-down", "squeue -h --me"))
}

func TestAnEnclosingJobDoesNotLeak(t *testing.T) {
	cluster := useFake(t)
	stale := []string{"SLURM_CPU_BIND=quiet", "SLURM_MEM_PER_CPU=1", "SLURM_CPUS_PER_TASK=3", "CUDA_VISIBLE_DEVICES=1"}
	adaptertest.Use(t, append(stale, "SLURM_CONF=/site/slurm.conf"))
	_, err := newAdapter().Submit(t.Context(), adaptertest.Request(t, "true"))
	testrig.Must(t, err)
	inherited := cluster.State().Jobs[0].Inherited
	if slices.ContainsFunc(stale, func(entry string) bool { return slices.Contains(inherited, entry) }) || !slices.Contains(inherited, "SLURM_CONF=/site/slurm.conf") {
		t.Errorf("sbatch had %q", inherited)
	}
}

func TestDiscoveryOnRealSlurm(t *testing.T) {
	adaptertest.Use(t, testrig.NewLab(t).Env())
	want := []adapters.NodeType{
		{Partition: "small", Default: true, Nodes: 4, CPUs: 24, Memory: 24 << 30, TimeLimit: time.Hour},
		{Partition: "big", Nodes: 2, CPUs: 32, Memory: 72 << 30, TimeLimit: 48 * time.Hour},
		{Partition: "gpu", Nodes: 1, CPUs: 32, Memory: 128 << 30, GPUs: 2, TimeLimit: 4 * time.Hour},
	}
	if got, err := newAdapter().Discover(t.Context()); !reflect.DeepEqual(got, want) || err != nil {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestDiscoveryOfUnevenNodesAndTypedGPUs(t *testing.T) {
	useFake(t).Inject(fake.Fault{Command: "sinfo", Reply: fake.Reply{Stdout: "a*|infinite|3|40|191000|(null)\na*|infinite|2|40|190500|(null)\n" +
		"g|30:00|1|64|1|gpu:a100:4(S:0-1),shard:16\ng|30:00|1|64|1|gpu:v100:1,gpu:t4:2\nempty|infinite|0|0|0|(null)\n"}})
	want := []adapters.NodeType{
		{Partition: "a", Default: true, Nodes: 5, CPUs: 40, Memory: 190500 << 20},
		{Partition: "g", Nodes: 1, CPUs: 64, GPUs: 4, GPUModel: "a100", TimeLimit: 30 * time.Minute, SubmitArgs: []string{"--gres=gpu:a100:4"}},
		{Partition: "g", Nodes: 1, CPUs: 64, GPUs: 3, GPUModel: "t4", TimeLimit: 30 * time.Minute},
	}
	if got, err := newAdapter().Discover(t.Context()); !reflect.DeepEqual(got, want) || err != nil {
		t.Errorf("got %+v, %v", got, err)
	}
}
