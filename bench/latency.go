package main

import (
	"errors"
	"fmt"
	"os"
	"time"
)

func coldStart(s *site) error {
	return report(figure{"scaler run -- true, from nothing", "s", func() (float64, error) { return s.cold("run", "true") }})
}

// useIdleSlurm stands in for a SLURM that starts no job. Its sbatch notes when it was called.
func (s *site) useIdleSlurm() (err error) {
	for name, script := range map[string]string{
		"sinfo":   `echo 'small*|1:00:00|4|24|24576|(null)'`,
		"sbatch":  `date +%s%N >> ` + s.path("called") + `; echo "$$|${2#*=}|PENDING|Priority" >> ` + s.path("jobs") + `; echo $$`,
		"squeue":  `cat ` + s.path("jobs"),
		"scancel": `: > ` + s.path("jobs"),
	} {
		err = errors.Join(err, os.WriteFile(s.path(name), []byte("#!/bin/sh\n"+script+"\n"), 0o700))
	}
	s.env = []string{"SCALER_SCHEDULER=slurm", "PATH=" + s.dir + ":" + os.Getenv("PATH")}
	return err
}

func firstSbatch(s *site) error {
	if err := s.useIdleSlurm(); err != nil {
		return err
	}
	return report(figure{"scaler submit to sbatch, with no server up", "s", func() (float64, error) {
		if err := errors.Join(s.reset(), os.RemoveAll(s.path("called"))); err != nil {
			return 0, err
		}
		began := time.Now()
		if err := s.scaler("submit", "true"); err != nil {
			return 0, err
		}
		for range 500 {
			var called int64
			text, _ := os.ReadFile(s.path("called")) // until then there is none
			if _, err := fmt.Sscanf(string(text), "%d\n", &called); err == nil {
				return time.Unix(0, called).Sub(began).Seconds(), nil
			}
			time.Sleep(10 * time.Millisecond)
		}
		return 0, errors.New("sbatch was not called")
	}})
}

func hugeArray(s *site) error {
	if err := s.useIdleSlurm(); err != nil {
		return err
	}
	return report(figure{"submit --array 1-10000000, with no server up", "s", func() (float64, error) {
		return s.cold("submit", "--array=1-10000000", "true")
	}})
}
