package allocation_test

import (
	"errors"
	"os"
	"strings"
	"testing"

	"scaler/adapters"
	"scaler/adapters/adaptertest"
	"scaler/adapters/allocation"
	"scaler/adapters/schedulers"
	"scaler/internal/testrig"
)

func TestMain(m *testing.M) { testrig.Main(m, nil) }

// inJob makes this process part of an LSF job of one node, on which no launcher is needed.
func inJob(t *testing.T) func() adapters.Adapter {
	host, err := os.Hostname()
	testrig.Must(t, err)
	adaptertest.OnFake(t, "lsf")
	adaptertest.Use(t, []string{"LSB_JOBID=7", "LSB_MCPU_HOSTS=" + host + " 4"})
	return func() adapters.Adapter { return allocation.New(schedulers.Inside(schedulers.LSF)) }
}

func TestContract(t *testing.T) { adaptertest.Contract(t, inJob(t)) }

func TestANodeGetsOnePilotEvenFromANewServer(t *testing.T) {
	newAdapter, request := inJob(t), adaptertest.Request(t, "sleep", "600")
	id, err := newAdapter().Submit(t.Context(), request)
	testrig.Must(t, err)
	first := adapters.Job{Name: request.Name, ID: id}
	request.Name = strings.Replace(request.Name, "-p1", "-p2", 1)
	if _, err := newAdapter().Submit(t.Context(), request); !errors.Is(err, adapters.ErrLimit) {
		t.Errorf("got %v", err)
	}
	testrig.Must(t, newAdapter().Cancel(t.Context(), []adapters.Job{first}))
}
