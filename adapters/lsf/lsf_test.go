package lsf_test

import (
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"scaler/adapters"
	"scaler/adapters/adaptertest"
	"scaler/adapters/lsf"
	"scaler/internal/testrig"
	"scaler/internal/testrig/fake"
)

func TestMain(m *testing.M) { testrig.Main(m, nil) }

func newAdapter() adapters.Adapter { return lsf.New(time.Minute, lsf.Settings{}) }

func TestContract(t *testing.T) {
	adaptertest.OnFake(t, "lsf")
	adaptertest.Contract(t, newAdapter)
}

func TestContractWithTheScriptAsAnArgument(t *testing.T) {
	adaptertest.OnFake(t, "lsf")
	adaptertest.Contract(t, func() adapters.Adapter { return lsf.New(time.Minute, lsf.Settings{ScriptAsArgument: true}) })
}

func TestFailures(t *testing.T) {
	cluster := adaptertest.OnFake(t, "lsf")
	failures := []adaptertest.Failure{
		{Transcript: "lsf/reject", Text: "threshold reached. Job not", Kind: adapters.ErrLimit},
		{Transcript: "lsf/reject", Text: "-q closed", Kind: adapters.ErrLimit},
		{Transcript: "lsf/esub", Text: "-P bad", Kind: adapters.ErrRejected},
		{Transcript: "lsf/outage", Text: "time out. Job not submitted"},
		{Transcript: "lsf/outage", Text: "try later. Job not submitted"},
	}
	for _, text := range []string{"-q nosuch", "-q private", "-W 31", "-n 5", "-M 5000", "bogus["} {
		failures = append(failures, adaptertest.Failure{Transcript: "lsf/reject", Text: text, Kind: adapters.ErrRejected})
	}
	adaptertest.SortsFailures(t, cluster, newAdapter(), "bsub", failures)
	adaptertest.DistrustsPolls(t, cluster, lsf.New(3*time.Second, lsf.Settings{}), "bjobs", testrig.Recorded(t, "lsf/outage", "Connection refused by server"))
}

func TestTwoGigabytesAreTwoGigabytesAtEverySite(t *testing.T) {
	const nine, ten = "IBM Platform LSF Standard 9.1.3.0, Jul 04 2014", "IBM Spectrum LSF Standard 10.1.0.9, Oct 16 2019"
	for _, c := range []struct {
		product, conf, parameters string
		settings                  lsf.Settings
		reserved, limit           string
	}{
		{product: "volclava project 2.2", reserved: "2048", limit: "2048"},
		{product: nine, reserved: "2048", limit: "2097152"},
		{product: nine, conf: "LSF_UNIT_FOR_LIMITS=KB", reserved: "2097152", limit: "2097152"},
		{product: nine, conf: "#LSF_UNIT_FOR_LIMITS=GB\nLSF_UNIT_FOR_LIMITS=\"mb\"", reserved: "2048", limit: "2048"},
		{product: nine, conf: "LSF_UNIT_FOR_LIMITS=GB", reserved: "2", limit: "2"},
		{product: ten, conf: "LSF_UNIT_FOR_LIMITS=GB", reserved: "2048MB", limit: "2048MB"},
		{product: ten, parameters: "RESOURCE_RESERVE_PER_TASK = Y", reserved: "512MB", limit: "2048MB"},
		{product: ten, parameters: "RESOURCE_RESERVE_PER_TASK = Y", settings: lsf.Settings{MemoryUnit: 1 << 30, ReservePerSlot: new(false)}, reserved: "2", limit: "2"},
	} {
		t.Setenv("LSF_ENVDIR", t.TempDir())
		testrig.Must(t, os.WriteFile(os.Getenv("LSF_ENVDIR")+"/lsf.conf", []byte(c.conf), 0o600))
		adaptertest.OnFake(t, "lsf").Inject(fake.Fault{Command: "lsid", Reply: fake.Reply{Stdout: c.product}}, fake.Fault{Command: "bparams", Reply: fake.Reply{Stdout: c.parameters}})
		call, err := lsf.New(time.Minute, c.settings).Prepare(t.Context(), adapters.Request{
			Name: "n", Nodes: 1, CPUs: 4, Memory: 2 << 30, Walltime: 90 * time.Second, Args: []string{"-R", "select[fs]"},
		})
		want := "bsub -J n -n 4 -W 2 -R select[fs] span[hosts=1] rusage[mem=" + c.reserved + "] -o /dev/null -M " + c.limit
		if got := strings.TrimSuffix(strings.Join(call.Argv, " "), " -rn"); err != nil || got != want {
			t.Errorf("%+v: got %s, %v", c, got, err)
		}
	}
}

func TestPendingReasons(t *testing.T) {
	adaptertest.OnFake(t, "lsf").Inject(
		fake.Fault{Command: "bjobs", Reply: testrig.Recorded(t, "lsf/recommended", "bjobs -w -p")},
	)
	got, err := newAdapter().List(t.Context(), []adapters.Job{{Name: "scaler-pool1-a2"}})
	if want := (adapters.Status{ID: "96", State: adapters.Pending, Detail: "Not enough processors to meet the job's spanning requirement"}); err != nil || got["scaler-pool1-a2"] != want {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestDiscovery(t *testing.T) {
	var faults []fake.Fault
	for _, text := range []string{"lsid", "bparams -l", "bqueues -l short", "bhosts -w", "lshosts -w"} {
		faults = append(faults, fake.Fault{Command: strings.Fields(text)[0], Reply: testrig.Recorded(t, "lsf/discovery", text)})
	}
	adaptertest.OnFake(t, "lsf").Inject(faults...)
	want := []adapters.NodeType{{Partition: "short", Nodes: 2, CPUs: 2, Memory: 2000 << 20, Capped: true, TimeLimit: 30 * time.Minute}}
	if got, err := newAdapter().Discover(t.Context()); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}
