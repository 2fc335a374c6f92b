package slurm_test

import (
	"errors"
	"reflect"
	"slices"
	"strings"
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

func useFake(t *testing.T) *fake.Cluster {
	cluster := fake.New(t, "slurm")
	adaptertest.Use(t, cluster.Env())
	return cluster
}

func TestContractOnRealSlurm(t *testing.T) {
	adaptertest.Use(t, append(testrig.NewLab(t).Env(), "SQUEUE_PARTITION=gpu", "SQUEUE_STATES=PD"))
	adaptertest.Contract(t, newAdapter)
}

func TestContractOnTheFake(t *testing.T) {
	useFake(t)
	adaptertest.Contract(t, newAdapter)
}

func TestFailedSubmissionsAreSorted(t *testing.T) {
	cluster := useFake(t)
	for _, c := range []struct {
		transcript, text string
		want             error
	}{
		{"reject", "-p nosuch", adapters.ErrRejected},
		{"reject", "--mem 100G", adapters.ErrRejected},
		{"reject", "-t 2:00:00", adapters.ErrRejected},
		{"reject", "--nosuch", adapters.ErrRejected},
		{"limits", "Resource temporarily unavailable", adapters.ErrLimit},
		{"controller-down", "Unable to contact", nil},
		{"controller-down", "-J ghost", nil},
	} {
		reply := testrig.Recorded(t, "slurm/"+c.transcript, c.text)
		cluster.Inject(fake.Fault{Command: "sbatch", Reply: reply})
		_, err := newAdapter().Submit(t.Context(), adaptertest.Request(t, "true"))
		if err == nil || !strings.Contains(err.Error(), strings.TrimSpace(reply.Stderr)) {
			t.Errorf("%s: the scheduler's words are not in %v", c.text, err)
		}
		for _, kind := range []error{adapters.ErrRejected, adapters.ErrLimit} {
			if errors.Is(err, kind) != errors.Is(c.want, kind) {
				t.Errorf("%s: got %v, want %v", c.text, err, c.want)
			}
		}
	}
}

func TestAPollThatFailsIsAnError(t *testing.T) {
	cluster := useFake(t)
	for _, fault := range []fake.Fault{
		{Reply: testrig.Recorded(t, "slurm/controller-down", "squeue -h --me")},
		{Reply: fake.Reply{Stdout: "<html>502</html>\n"}},
		{Hang: true},
	} {
		fault.Command = "squeue"
		cluster.Inject(fault)
		if statuses, err := slurm.New(time.Second).List(t.Context(), []adapters.Job{{Name: "a", ID: "1"}}); err == nil {
			t.Errorf("%+v: got %v", fault, statuses)
		}
	}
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
