package main

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"scaler/internal/testrig"
)

// rootVariable tells the benchmarks' process where the binary has been built, and that it is isolated.
const rootVariable = "SCALER_BENCH_ROOT"

// peersPython has the peers. It is kept for the next run.
func peersPython() string {
	cache, _ := os.UserCacheDir() // without one, the working directory will do
	return filepath.Join(cache, "scaler-bench", "bin", "python")
}

// isolate builds scaler, installs the peers if need be, and runs this program again with loopback as its
// only network, since peers probe the machine's addresses. There it also sees only its own processes.
func isolate(needsPeers bool) error {
	root, err := os.MkdirTemp("", "scaler-bench-")
	self, selfErr := os.Executable()
	if err = cmp.Or(err, selfErr); err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(root) }()
	steps := [][]string{{"go", "build", "-o", filepath.Join(root, "scaler"), "scaler/cmd/scaler"}}
	if python := peersPython(); needsPeers {
		steps = append(steps, []string{"python3", "-m", "venv", filepath.Dir(filepath.Dir(python))}, []string{python, "-m", "pip", "install", "-q", "--disable-pip-version-check", "-r", "bench/python/requirements.txt"})
	}
	unshare := []string{"unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"}
	if os.Geteuid() != 0 {
		unshare = append(unshare, "--map-root-user")
	}
	for _, argv := range append(steps, slices.Concat(unshare, testrig.OnLoopback, []string{self}, os.Args[1:])) {
		cmd := exec.Command(argv[0], argv[1:]...)
		cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), "CGO_ENABLED=0", rootVariable+"="+root, "PATH="+os.Getenv("PATH")+":/usr/sbin"), os.Stdout, os.Stderr
		if err := cmd.Run(); err != nil {
			return fmt.Errorf("%s: %w", argv[0], err)
		}
	}
	return nil
}
