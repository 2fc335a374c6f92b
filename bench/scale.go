package main

import (
	"bytes"
	"cmp"
	"fmt"
	"os/exec"
	"regexp"
	"syscall"
	"time"

	"scaler/internal/machine"
	"scaler/queue/sweep"
)

var node = sweep.Size{CPUs: 64, Mem: 256 << 30}

// dispatch has phantoms finish sweeps of so many tasks each. It returns tasks a second, and leaves the server up.
func (s *site) dispatch(sweeps, each int) (float64, error) {
	pilots, err := s.haunt(100, node, time.Millisecond)
	if err != nil {
		return 0, err
	}
	defer pilots.stop()
	pilots.gate.Lock() // so that all the sweeps are there at once
	for range sweeps {
		err = cmp.Or(err, s.scaler("submit", fmt.Sprint("--array=1-", each), "true"))
	}
	pilots.gate.Unlock()
	return pilots.rateUntil(int64(sweeps*each), time.Minute), err
}

// dispatchRates measures the queue alone, at one size and at ten times that, and a restart after each.
func dispatchRates(s *site) error {
	var figures []figure
	for _, size := range [][2]int{{1, 1_000_000}, {1, 10_000_000}, {100, 10_000}, {1000, 10_000}} {
		title := fmt.Sprintf("%d x %d tasks", size[0], size[1])
		if !regexp.MustCompile(*only).MatchString(title) {
			continue
		}
		figures = append(figures, several(func() ([]float64, error) {
			rate, err := s.dispatch(size[0], size[1])
			peak, peakErr := s.serverPeak()
			if err = cmp.Or(err, peakErr, s.kill()); err != nil {
				return nil, err
			}
			restart, err := seconds(func() error { return s.scaler("up") })
			return []float64{rate, peak, restart}, cmp.Or(err, s.kill())
		}, title, "tasks/s", "  the server's peak", "MB", "  a restart after kill -9", "s")...)
	}
	return report(figures...)
}

// kill kills the server.
func (s *site) kill() error {
	found, err := s.status()
	if err != nil || found.Server.PID == 0 {
		return err
	}
	err = syscall.Kill(found.Server.PID, syscall.SIGKILL)
	for process, gone := machine.Find(found.Server.PID); err == nil && gone == nil && !process.Exited; process, gone = machine.Find(found.Server.PID) {
		time.Sleep(time.Millisecond)
	}
	return err
}

// fleet has 4,000 pilots hold 250,000 tasks that never end.
func fleet(s *site) error {
	const pilots, tasks = 4000, 250_000
	return report(several(func() ([]float64, error) {
		fleet, err := s.haunt(pilots, node, -1)
		if err != nil {
			return nil, err
		}
		defer fleet.stop()
		err = s.scaler("submit", fmt.Sprint("--array=1-", tasks), "true")
		found, awaitErr := s.await(func(found status) bool { return found.Tasks.Running == tasks })
		time.Sleep(5 * time.Second)
		share, shareErr := coreShare(found.Server.PID, 20*time.Second)
		peak, peakErr := s.serverPeak()
		if err = cmp.Or(err, awaitErr, shareErr, peakErr, s.kill()); err != nil {
			return nil, err
		}
		back, err := seconds(func() error { return cmp.Or(s.scaler("up"), fleet.awaitRejoin()) })
		if after, _ := s.status(); after.Tasks.Running != tasks || len(after.Pilots) != pilots {
			err = cmp.Or(err, fmt.Errorf("after the restart, %d pilots run %d tasks", len(after.Pilots), after.Tasks.Running))
		}
		return []float64{share, peak, back}, cmp.Or(err, s.kill())
	}, "the server, with 4,000 pilots and 250,000 tasks", "% of a core", "its peak", "MB", "all back after kill -9", "s")...)
}

// levelling runs a hundred sweeps of 100,000 tasks, and removes each.
func levelling(s *site) error {
	pilots, err := s.haunt(100, node, time.Millisecond)
	if err != nil {
		return err
	}
	defer pilots.stop()
	for round := 1; round <= 100; round++ {
		err := cmp.Or(s.scaler("submit", "--name=round", "--array=1-100000", "true"), s.scaler("wait", "round"), s.scaler("rm", "round"))
		if err == nil && round%10 != 0 {
			continue
		}
		time.Sleep(time.Second)
		peak, peakErr := s.serverPeak()
		used, duErr := outputOf(exec.Command("du", "-sk", s.path("state/store")))
		if err = cmp.Or(err, peakErr, duErr); err != nil {
			return err
		}
		fmt.Printf("  round %3d: the store has %6s KB, and the server has peaked at %.0f MB\n", round, bytes.Fields(used)[0], peak)
	}
	return s.kill()
}
