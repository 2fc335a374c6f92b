package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
)

// pythonFigures are each measured for scaler, and then for its peers.
var pythonFigures = []struct {
	name, title, unit string
	tools             []string
}{
	{"map", "no-op map", "calls/s", []string{"scaler", "dask", "parsl", "multiprocessing", "scaler-pool"}},
	{"submit", "loop of submit", "calls/s", []string{"scaler", "futures", "dask", "parsl"}},
	{"trip", "one round trip", "ms", []string{"scaler", "parsl", "dask"}},
	{"first", "import to first result", "s", []string{"scaler", "dask", "parsl"}},
	{"shared", "1,000 calls over 200 MB", "s", []string{"scaler", "dask"}},
	{"results", "100 results of 10 MB", "s", []string{"scaler", "dask"}},
}

// installPeers returns a Python that has the peers, which is kept for the next run.
func installPeers() (python string, err error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	venv := filepath.Join(cache, "scaler-bench")
	python = filepath.Join(venv, "bin", "python")
	for _, argv := range [][]string{{"python3", "-m", "venv", venv}, {python, "-m", "pip", "install", "-q", "-r", "bench/python/requirements.txt"}} {
		if output, err := exec.Command(argv[0], argv[1:]...).CombinedOutput(); err != nil {
			return "", fmt.Errorf("%s: %w\n%s", strings.Join(argv, " "), err, output)
		}
	}
	return python, nil
}

// pythonCalls runs each tool in a network namespace with only loopback, since peers probe the machine's addresses.
func pythonCalls(s *site) error {
	python, err := installPeers()
	root, rootErr := os.Getwd()
	if err = errors.Join(err, rootErr); err != nil {
		return err
	}
	for _, f := range pythonFigures {
		if *only != "" && *only != f.name {
			continue
		}
		var figures []figure
		for _, tool := range f.tools {
			figures = append(figures, figure{f.title + ": " + tool, f.unit, func() (float64, error) {
				if err := s.reset(); err != nil {
					return 0, err
				}
				cmd := s.command("unshare", "--map-root-user", "--net", "sh", "-c", `ip link set lo up && exec "$@"`, "sh", python, root+"/bench/python/calls.py", tool, f.name)
				cmd.Env = append(cmd.Env, "SCALER_BINARY="+s.binary, "PYTHONPATH="+root+"/python", "PATH="+os.Getenv("PATH")+":/usr/sbin")
				output, err := outputOf(cmd)
				if err != nil {
					return 0, err
				}
				return strconv.ParseFloat(strings.TrimSpace(string(output)), 64)
			}})
		}
		medians, err := compare(figures...)
		if err != nil {
			return err
		}
		for i, tool := range f.tools[1:] {
			ratio := medians[0] / medians[i+1]
			if f.unit != "calls/s" {
				ratio = 1 / ratio
			}
			fmt.Printf("    %.2fx %s\n", ratio, tool)
		}
	}
	return nil
}
