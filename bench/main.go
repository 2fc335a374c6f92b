// Command bench measures scaler as users run it: the real binary, with durability, TLS and output
// capture on. It sends traffic to loopback only.
//
//	go run ./bench [-rounds N] [-trace FILE] [BENCHMARK...]
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
)

var (
	rounds    = flag.Int("rounds", 5, "how often each figure is measured")
	only      = flag.String("figure", "", "measure this Python `FIGURE` alone: map, submit, trip, first, shared or results")
	traceFile = flag.String("trace", "", "a CSV `FILE` with a runtime_s column, for the trace benchmark")
)

type benchmark struct {
	name string
	run  func(*site) error
}

var benchmarks = []benchmark{
	{"spawn", spawnRate}, {"trace", traceReplay}, {"cold", coldStart}, {"sbatch", firstSbatch}, {"array", hugeArray}, {"memory", queuedMemory},
	{"needs", mixedDispatch}, {"watch", watchCost}, {"python", pythonCalls}, {"scaling", scalingRules}, {"plan", planningTime}, {"lab", labBursts},
}

func main() {
	flag.Parse()
	if err := run(flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(names []string) error {
	for _, name := range names {
		if !slices.ContainsFunc(benchmarks, func(b benchmark) bool { return b.name == name }) {
			return fmt.Errorf("there is no benchmark %q: docs/performance.md lists them", name)
		}
	}
	root, err := os.MkdirTemp("", "scaler-bench-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(root) }()
	binary := filepath.Join(root, "scaler")
	build := exec.Command("go", "build", "-o", binary, "scaler/cmd/scaler")
	build.Env, build.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
	if err := build.Run(); err != nil {
		return err
	}
	fmt.Printf("%d cores; the median of %d rounds, with the least and the most\n", runtime.NumCPU(), *rounds)
	for _, b := range benchmarks {
		if len(names) == 0 || slices.Contains(names, b.name) {
			fmt.Printf("\n%s\n", b.name)
			s := &site{binary: binary, dir: filepath.Join(root, b.name)}
			if err := errors.Join(os.Mkdir(s.dir, 0o700), b.run(s), s.reset()); err != nil {
				return fmt.Errorf("%s: %w", b.name, err)
			}
		}
	}
	return nil
}
