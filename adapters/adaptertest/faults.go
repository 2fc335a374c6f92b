package adaptertest

import (
	"errors"
	"strings"
	"testing"

	"scaler/adapters"
	"scaler/internal/testrig"
	"scaler/internal/testrig/fake"
)

// OnFake puts a fake scheduler on PATH for the rest of the test.
func OnFake(t *testing.T, dialect string) *fake.Cluster {
	cluster := fake.New(t, dialect)
	Use(t, cluster.Env())
	return cluster
}

// Failure is a recorded reply to a submission, and its kind. A nil kind means that the job may exist.
type Failure struct {
	Transcript, Text string
	Kind             error
}

// SortsFailures checks that each failure of the command is of its kind, and comes in the scheduler's words.
func SortsFailures(t *testing.T, cluster *fake.Cluster, adapter adapters.Adapter, command string, failures []Failure) {
	for _, failure := range failures {
		reply := testrig.Recorded(t, failure.Transcript, failure.Text)
		cluster.Inject(fake.Fault{Command: command, Reply: reply})
		_, err := adapter.Submit(t.Context(), Request(t, "true"))
		if err == nil || !strings.Contains(err.Error(), strings.TrimSpace(reply.Stderr)) {
			t.Errorf("%s: the scheduler's words are not in %v", failure.Text, err)
		}
		for _, kind := range []error{adapters.ErrRejected, adapters.ErrLimit} {
			if errors.Is(err, kind) != errors.Is(failure.Kind, kind) {
				t.Errorf("%s: got %v, want %v", failure.Text, err, failure.Kind)
			}
		}
	}
	cluster.Inject(fake.Fault{Command: command})
	if id, err := adapter.Submit(t.Context(), Request(t, "true")); err == nil || errors.Is(err, adapters.ErrRejected) {
		t.Errorf("with no id printed, got %q, %v", id, err)
	}
}

// DistrustsPolls checks that an outage, nonsense or a hang of the command is an error, and not an empty list.
// The adapter's timeout should be a few seconds.
func DistrustsPolls(t *testing.T, cluster *fake.Cluster, adapter adapters.Adapter, command string, outage fake.Reply) {
	jobs := []adapters.Job{{Name: "scaler-a-p1", ID: "1"}}
	cluster.Inject()
	_, err := adapter.List(t.Context(), jobs)
	testrig.Must(t, err)
	for _, fault := range []fake.Fault{{Reply: outage}, {Reply: fake.Reply{Stdout: "<html>502</html>\n"}}, {Hang: true}} {
		fault.Command = command
		cluster.Inject(fault)
		if statuses, err := adapter.List(t.Context(), jobs); err == nil {
			t.Errorf("%+v: got %v", fault, statuses)
		}
	}
}
