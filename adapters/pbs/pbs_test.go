package pbs_test

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"scaler/adapters"
	"scaler/adapters/adaptertest"
	"scaler/adapters/pbs"
	"scaler/internal/testrig"
	"scaler/internal/testrig/fake"
)

func TestMain(m *testing.M) { testrig.Main(m, nil) }

func newAdapter() adapters.Adapter { return pbs.New(time.Minute) }

func TestContract(t *testing.T) {
	for _, dialect := range []string{"openpbs", "torque"} {
		t.Run(dialect, func(t *testing.T) {
			adaptertest.OnFake(t, dialect)
			adaptertest.Contract(t, newAdapter)
		})
	}
}

func TestFailures(t *testing.T) {
	cluster := adaptertest.OnFake(t, "openpbs")
	failures := []adaptertest.Failure{
		{Transcript: "pbs/reject", Text: "would exceed", Kind: adapters.ErrLimit},
		{Transcript: "pbs/torque-reject", Text: "Maximum number", Kind: adapters.ErrLimit},
		{Transcript: "pbs/outage", Text: "qsub: cannot connect"},
		{Transcript: "pbs/torque-outage", Text: "qsub"},
	}
	for _, text := range []string{"-q nosuch", "-q private", "00:31:00", "Unknown resource: ngpus", "ncpus=x"} {
		failures = append(failures, adaptertest.Failure{Transcript: "pbs/reject", Text: text, Kind: adapters.ErrRejected})
	}
	for _, text := range []string{"-q nosuch", "00:31:00", "ppn=64", "nosuch=1"} {
		failures = append(failures, adaptertest.Failure{Transcript: "pbs/torque-reject", Text: text, Kind: adapters.ErrRejected})
	}
	adaptertest.SortsFailures(t, cluster, newAdapter(), "qsub", failures)
	adaptertest.DistrustsPolls(t, cluster, pbs.New(3*time.Second), "qstat", testrig.Recorded(t, "pbs/outage", "qstat: cannot connect"))
}

func TestEachDialectAsksInItsOwnWay(t *testing.T) {
	for dialect, want := range map[string]string{
		"openpbs": "qsub -q short -A 007 -l select=2:ncpus=4:mem=2048mb:ngpus=1:arch=rome -l place=scatter -l walltime=49:00:30 -N",
		"torque":  "qsub -q short -A 007 -l nodes=2:ppn=4:gpus=1:arch=rome,mem=4096mb -l walltime=49:00:30 -N",
	} {
		adaptertest.OnFake(t, dialect)
		call, err := newAdapter().Prepare(t.Context(), adapters.Request{
			Partition: "short", Account: "007", Nodes: 2, CPUs: 4, GPUs: 1, Memory: 2 << 30, Walltime: 49*time.Hour + 30*time.Second, Args: []string{":arch=rome"},
		})
		if got := strings.Join(call.Argv, " "); err != nil || !strings.HasPrefix(got, want) {
			t.Errorf("%s: got %s, %v", dialect, got, err)
		}
	}
}

func TestPendingReasons(t *testing.T) {
	cluster, adapter := adaptertest.OnFake(t, "openpbs"), newAdapter()
	jobs := []adapters.Job{{Name: "huge", ID: "45.node1"}, {Name: "large", ID: "49.node1.example"}}
	_, err := adapter.List(t.Context(), jobs)
	testrig.Must(t, err)
	cluster.Inject(fake.Fault{Command: "qstat", Reply: testrig.Recorded(t, "pbs/reject", "Can Never Run")})
	got, err := adapter.List(t.Context(), jobs)
	if large := got["large"]; err != nil || got["huge"].State != adapters.Stuck || large.State != adapters.Pending || large.Detail != "Insufficient amount of resource: ncpus" {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestDiscovery(t *testing.T) {
	for dialect, want := range map[string][]adapters.NodeType{
		"openpbs": {{Partition: "short", Nodes: 1, CPUs: 4, Memory: 4 << 30, GPUs: 2, Capped: true, TimeLimit: 30 * time.Minute}},
		"torque": {
			{Partition: "short", Nodes: 1, CPUs: 8, Memory: 21692 << 20, TimeLimit: 30 * time.Minute},
			{Partition: "short", Nodes: 1, CPUs: 8, Memory: 21692 << 20, GPUs: 2, TimeLimit: 30 * time.Minute},
		},
	} {
		transcript, nodes := "pbs/discovery", "pbsnodes node2"
		if dialect == "torque" {
			transcript, nodes = "pbs/torque-discovery", "pbsnodes -a"
		}
		var faults []fake.Fault
		for _, text := range []string{"qstat --version", "qstat -Bf", "qstat -Qf short", nodes} {
			faults = append(faults, fake.Fault{Command: strings.Fields(text)[0], Reply: testrig.Recorded(t, transcript, text), Times: 1})
		}
		adaptertest.OnFake(t, dialect).Inject(faults...)
		if got, err := newAdapter().Discover(t.Context()); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", dialect, got, err)
		}
	}
}

func TestAllocation(t *testing.T) {
	adaptertest.OnFake(t, "torque")
	file := filepath.Join(t.TempDir(), "nodes")
	testrig.Must(t, os.WriteFile(file, []byte("node2\nnode2\nnode2\nnode1\nnode1\n"), 0o600))
	adaptertest.Use(t, []string{"PBS_JOBID=36.node1", "PBS_NODEFILE=" + file})
	got, err := pbs.New(time.Minute).Allocation(t.Context())
	if want := []adapters.Node{{Host: "node2", CPUs: 3}, {Host: "node1", Index: 3, CPUs: 2}}; err != nil || !reflect.DeepEqual(got.Nodes, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}
