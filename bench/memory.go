package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
)

// writeRows writes a million rows as rows.csv.
func (s *site) writeRows() error {
	var table strings.Builder
	table.WriteString("alpha,input\n")
	for i := range 1_000_000 {
		fmt.Fprintf(&table, "%.6f,data/run-%07d/frames.fits\n", float64(i)/7, i)
	}
	return os.WriteFile(s.path("rows.csv"), []byte(table.String()), 0o600)
}

func (s *site) serverPeak() (float64, error) {
	found, err := s.status()
	if err != nil {
		return 0, err
	}
	return peakMegabytes(found.Server.PID)
}

// queuedMemory submits a million tasks, which wait for pilots.
func queuedMemory(s *site) error {
	if err := errors.Join(s.useIdleSlurm(), s.writeRows()); err != nil {
		return err
	}
	submit := func(title string, rows ...string) []figure {
		return several(func() ([]float64, error) {
			if err := s.reset(); err != nil {
				return nil, err
			}
			// A child's peak in its rusage starts from its parent's, so a small parent reads it.
			cmd, client := s.command("/usr/bin/time", append([]string{"-f%M", "-o", s.path("peak"), s.binary, "submit"}, rows...)...), 0.0
			took, err := seconds(cmd.Run)
			text, readErr := os.ReadFile(s.path("peak"))
			_, scanErr := fmt.Sscan(string(text), &client)
			server, peakErr := s.serverPeak()
			return []float64{took, client * 1024 / 1e6, server}, cmp.Or(err, readErr, scanErr, peakErr)
		}, title+": submit", "s", title+": the client's peak", "MB", title+": the server's peak", "MB")
	}
	figures := slices.Concat(submit("a range", "--array=1-1000000", "true"), submit("CSV rows", "--csv=rows.csv", "true", "{alpha}", "{input}"))
	if hasHQ() {
		figures = append(figures, s.hqHolding("a range", "--array=1-1000000"), s.hqHolding("the rows as lines", "--each-line", s.path("rows.csv")))
	}
	return report(append(figures, figure{"HyperQueue in Python, the rows: the server's growth", "MB", s.pythonHolding})...)
}

func (s *site) pythonHolding() (growth float64, err error) {
	err = s.converse("HyperQueue", "holding", func(hear func() string, say func()) error {
		pid, err := strconv.Atoi(hear())
		before, beforeErr := peakMegabytes(pid)
		say()
		hear()
		after, afterErr := peakMegabytes(pid)
		growth = after - before
		return cmp.Or(err, beforeErr, afterErr)
	})
	return growth, err
}
