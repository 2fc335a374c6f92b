// Package adaptertest is the suite that every adapter must pass.
package adaptertest

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"scaler/adapters"
	"scaler/internal/testrig"
)

// Use sets NAME=value entries for the rest of the test.
func Use(t *testing.T, env []string) {
	for _, entry := range env {
		name, value, _ := strings.Cut(entry, "=")
		t.Setenv(name, value)
	}
}

// Request returns a request for a small job with a name of its own.
func Request(t *testing.T, argv ...string) adapters.Request {
	return adapters.Request{
		Name: "scaler-" + strings.ToLower(rand.Text()[:8]) + "-p1", Argv: argv, Log: filepath.Join(t.TempDir(), "a 100%j.log"), Nodes: 1, CPUs: 1, Walltime: 10 * time.Minute,
	}
}

type suite struct {
	*testing.T
	adapters.Adapter
}

func (s suite) submit(argv ...string) (adapters.Job, adapters.Request) {
	s.Helper()
	request := Request(s.T, argv...)
	id, err := s.Submit(s.Context(), request)
	testrig.Must(s, err)
	return adapters.Job{Name: request.Name, ID: id}, request
}

func (s suite) await(job adapters.Job, reached func(adapters.Status, bool) bool) (status adapters.Status) {
	s.Helper()
	testrig.Eventually(s, func() error {
		statuses, err := s.List(s.Context(), []adapters.Job{job})
		testrig.Must(s, err)
		var listed bool
		status, listed = statuses[job.Name]
		return testrig.Unless(reached(status, listed), "job %v is %+v", job, statuses)
	})
	return status
}

func running(status adapters.Status, _ bool) bool   { return status.State == adapters.Running }
func over(status adapters.Status, listed bool) bool { return !listed || status.State.Over() }

func (s suite) cancel(jobs ...adapters.Job) {
	s.Helper()
	testrig.Must(s, s.Cancel(s.Context(), jobs))
	for _, job := range jobs {
		s.await(job, over)
	}
}

func (s suite) awaitLog(request adapters.Request, want string) {
	s.Helper()
	testrig.Eventually(s, func() error {
		text, _ := os.ReadFile(request.Log) // there is none until the job starts
		return testrig.Unless(strings.Contains(string(text), want), "the log should have %q, and has %q", want, text)
	})
}

// Contract tests an adapter. Each call of newAdapter stands for a new server on the same cluster.
func Contract(t *testing.T, newAdapter func() adapters.Adapter) {
	for name, test := range map[string]func(suite){
		"discovers the default partition": func(s suite) {
			if types, err := s.Discover(s.Context()); err != nil || !slices.ContainsFunc(types, func(t adapters.NodeType) bool { return t.Default }) {
				s.Fatalf("got %+v, %v", types, err)
			}
		},
		"passes arguments unchanged and logs both streams": func(s suite) {
			job, request := s.submit("sh", "-c", `printf '[%s]' "$@"; echo oops >&2; exit 3`, "sh", "a b", `'"$(id)`, "x\ny", "")
			s.await(job, over)
			s.awaitLog(request, "[a b]['\"$(id)][x\ny][]")
			s.awaitLog(request, "oops")
		},
		"a new server finds a job by its name alone": func(s suite) {
			job, _ := s.submit("sleep", "600")
			s.Adapter = newAdapter()
			if status := s.await(adapters.Job{Name: job.Name}, running); status.ID != job.ID {
				s.Errorf("found job %s, not %s", status.ID, job.ID)
			}
			s.cancel(job)
		},
		"leaves out a job that was never submitted": func(s suite) {
			if statuses, err := s.List(s.Context(), []adapters.Job{{Name: Request(s.T).Name}}); err != nil || len(statuses) != 0 {
				s.Fatalf("got %v, %v", statuses, err)
			}
		},
		"cancels with warning, twice without harm, and no other job": func(s suite) {
			job, request := s.submit("sh", "-c", `trap 'echo warned; kill $!; exit' TERM INT; sleep 600 & echo ready; wait`)
			other, _ := s.submit("sleep", "600")
			s.awaitLog(request, "ready")
			s.cancel(job)
			s.awaitLog(request, "warned")
			s.cancel(job)
			s.await(other, running)
			s.cancel(job, other)
		},
	} {
		t.Run(name, func(t *testing.T) { test(suite{t, newAdapter()}) })
	}
}
