package main

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
)

// entrant is a tool in a race. Each run returns how many units of work it did, at what cost.
type entrant struct {
	name string
	run  func() (units int, c cost, err error)
}

// standing is an entrant's medians, with the least and the most of its rates.
type standing struct {
	name                 string
	rate, slowest, best  float64
	cpuMicros, megabytes float64
}

// race runs the entrants turn about, and prints how each compares with the first.
func race(title, unit string, entrants ...entrant) (standings []standing, err error) {
	entrants = slices.DeleteFunc(entrants, func(e entrant) bool { return !regexp.MustCompile(*tools).MatchString(e.name) })
	samples := make([][3][]float64, len(entrants))
	for range *rounds {
		for i, e := range entrants {
			n, c, err := e.run()
			if err != nil {
				return nil, fmt.Errorf("%s: %w", e.name, err)
			}
			for j, value := range []float64{float64(n) / c.seconds, 1e6 * c.cpuSeconds / float64(n), c.peakBytes / 1e6} {
				samples[i][j] = append(samples[i][j], value)
			}
		}
	}
	fmt.Printf("  %-32s %9s %22s %8s %9s %8s\n", title, unit, "", "ratio", "CPU µs", "peak MB")
	for i, e := range entrants {
		rates := samples[i][0]
		s := standing{e.name, median(rates), slices.Min(rates), slices.Max(rates), median(samples[i][1]), median(samples[i][2])}
		standings = append(standings, s)
		fmt.Printf("    %-30s %9.0f (%8.0f to %8.0f) %7.2fx %9.0f %8.0f\n", s.name, s.rate, s.slowest, s.best, standings[0].rate/s.rate, s.cpuMicros, s.megabytes)
	}
	return standings, nil
}

// inPython is an entrant that bench/python/tools.py runs. It marks off the work, so that no tool is charged for starting.
func (s *site) inPython(tool, work string) entrant {
	return entrant{tool, func() (n int, c cost, err error) {
		err = s.converse(tool, work, func(hear func() string, say func()) (err error) {
			if n, err = strconv.Atoi(hear()); err == nil {
				c, err = metered(func() error { say(); hear(); return nil })
			}
			return err
		})
		return n, c, err
	}}
}

// converse runs tools.py, which prints a line at each stage and waits for one in return.
func (s *site) converse(tool, work string, talk func(hear func() string, say func()) error) error {
	root, err := os.Getwd()
	if err = cmp.Or(err, s.reset()); err != nil {
		return err
	}
	scratch, err := os.MkdirTemp(s.dir, "")
	defer func() { _ = os.RemoveAll(scratch) }()
	var stderr bytes.Buffer
	cmd := s.command(peersPython(), root+"/bench/python/tools.py", tool, work)
	cmd.Dir, cmd.Stderr, cmd.Env = scratch, &stderr, append(cmd.Env, "SCALER_BINARY="+s.binary, "PYTHONPATH="+root+"/python")
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err = cmp.Or(err, inErr, outErr, cmd.Start()); err != nil {
		return err
	}
	lines := bufio.NewScanner(out)
	err = talk(func() string { lines.Scan(); return lines.Text() }, func() { _, _ = fmt.Fprintln(in) })
	if err = errors.Join(err, in.Close(), cmd.Wait()); err != nil {
		return fmt.Errorf("%w\n%s", err, stderr.Bytes()[max(0, stderr.Len()-2000):])
	}
	return s.reset()
}
