package main

import (
	"os"
	"path/filepath"
	"testing"

	"scaler/internal/testrig"
)

func TestPythonExamplesOnSlurm(t *testing.T) {
	root, err := filepath.Abs("../..")
	testrig.Must(t, err)
	pytest := filepath.Join(root, ".venv/bin/pytest")
	if _, err := os.Stat(pytest); err != nil {
		testrig.Lacks(t, "the Python environment that ./run-tests makes")
	}
	lab := testrig.NewLab(t)
	lab.Run("env", "TESTRIG_LAB=1", pytest, "-q", filepath.Join(root, "python/tests/test_examples.py"))
	if jobs := lab.Jobs(); len(jobs) != 0 {
		t.Errorf("jobs %v are left", jobs)
	}
}
