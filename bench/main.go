// Command bench measures scaler as users run it: the real binary, with durability, TLS and output
// capture on. It runs in a network namespace that has only loopback.
//
//	go run ./bench [-rounds N] [-trace FILE] [BENCHMARK...]
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
)

var (
	rounds    = flag.Int("rounds", 5, "how often each figure is measured")
	only      = flag.String("figure", "", "measure this `FIGURE` of python or dispatch alone, such as map")
	tools     = flag.String("tools", "", "race only the tools that match this `PATTERN`")
	chart     = flag.String("chart", "", "draw the races in this SVG `FILE`")
	traceFile = flag.String("trace", "", "a CSV `FILE` with a runtime_s column, for the trace benchmark")
)

type benchmark struct {
	name       string
	run        func(*site) error
	needsPeers bool
}

var benchmarks = []benchmark{
	{"spawn", spawnRate, true}, {"python", pythonCalls, true}, {"memory", queuedMemory, true}, {"lab", labBursts, true},
	{"trace", traceReplay, false}, {"cold", coldStart, false}, {"sbatch", firstSbatch, false}, {"array", hugeArray, false},
	{"dispatch", dispatchRates, false}, {"needs", mixedDispatch, false}, {"fleet", fleet, false}, {"level", levelling, false},
	{"views", views, false}, {"tour", tour, false}, {"slowdisk", slowDisk, false}, {"rerun", reruns, false},
	{"watch", watchCost, false}, {"scaling", scalingRules, false}, {"plan", planningTime, false},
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
	chosen := slices.DeleteFunc(benchmarks, func(b benchmark) bool { return len(names) > 0 && !slices.Contains(names, b.name) })
	root := os.Getenv(rootVariable)
	if root == "" {
		return isolate(slices.ContainsFunc(chosen, func(b benchmark) bool { return b.needsPeers }))
	}
	fmt.Printf("%d cores; the median of %d rounds, with the least and the most\n", runtime.NumCPU(), *rounds)
	for _, b := range chosen {
		fmt.Printf("\n%s\n", b.name)
		s := &site{binary: filepath.Join(root, "scaler"), dir: filepath.Join(root, b.name)}
		if err := errors.Join(os.Mkdir(s.dir, 0o700), b.run(s), s.reset()); err != nil {
			return fmt.Errorf("%s: %w", b.name, err)
		}
	}
	if *chart != "" {
		return writeChart(*chart)
	}
	return nil
}
