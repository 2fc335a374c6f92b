package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// site is where one benchmark runs scaler.
type site struct {
	binary, dir string
	env         []string
}

func (s *site) path(name string) string { return filepath.Join(s.dir, name) }

func (s *site) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = s.dir
	cmd.Env = slices.Concat(os.Environ(), []string{"SCALER_DIR=" + s.path("state"), "SCALER_SCHEDULER=local", "SCALER_LISTEN=127.0.0.1"}, s.env)
	return cmd
}

func outputOf(cmd *exec.Cmd) ([]byte, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s", cmd, err, &stderr)
	}
	return stdout, err
}

func (s *site) output(args ...string) ([]byte, error) { return outputOf(s.command(s.binary, args...)) }

func (s *site) scaler(args ...string) error {
	_, err := s.output(args...)
	return err
}

type status struct {
	Server struct{ PID int }
	Tasks  struct{ Queued, Running, Done int }
	Pilots []struct{ PID int }
	Pools  []struct {
		Wait float64 `json:"queue_wait_s"`
		Boot float64 `json:"boot_s"`
	}
}

func (s *site) status() (found status, err error) {
	text, err := s.output("status", "--json")
	if err == nil {
		err = json.Unmarshal(text, &found)
	}
	return found, err
}

// reset stops the server and deletes its state.
func (s *site) reset() error {
	if err := s.scaler("down"); err != nil {
		return err
	}
	return os.RemoveAll(s.path("state"))
}

// cold returns how many seconds scaler takes with no server and no state directory.
func (s *site) cold(args ...string) (float64, error) {
	if err := s.reset(); err != nil {
		return 0, err
	}
	return seconds(func() error { return s.scaler(args...) })
}

func seconds(work func() error) (float64, error) {
	began := time.Now()
	err := work()
	return time.Since(began).Seconds(), err
}

// figure is one thing to measure.
type figure struct {
	name, unit string
	measure    func() (float64, error)
}

// several returns figures that one measurement gives, from a name and a unit for each.
func several(measure func() ([]float64, error), namesAndUnits ...string) (figures []figure) {
	var values []float64
	for i := range len(namesAndUnits) / 2 {
		figures = append(figures, figure{namesAndUnits[2*i], namesAndUnits[2*i+1], func() (_ float64, err error) {
			if i == 0 {
				if values, err = measure(); err != nil {
					return 0, err
				}
			}
			return values[i], nil
		}})
	}
	return figures
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// compare measures the figures turn about, prints them, and returns their medians.
func compare(figures ...figure) (medians []float64, err error) {
	samples := make([][]float64, len(figures))
	for range *rounds {
		for i, f := range figures {
			value, err := f.measure()
			if err != nil {
				return nil, err
			}
			samples[i] = append(samples[i], value)
		}
	}
	for i, values := range samples {
		medians = append(medians, median(values))
		fmt.Printf("  %-50s %11.3f %s (%.3f to %.3f)\n", figures[i].name, medians[i], figures[i].unit, slices.Min(values), slices.Max(values))
	}
	return medians, nil
}

func report(figures ...figure) error {
	_, err := compare(figures...)
	return err
}

// await returns the first status for which reached holds.
func (s *site) await(reached func(status) bool) (status, error) {
	for began := time.Now(); time.Since(began) < 5*time.Minute; time.Sleep(100 * time.Millisecond) {
		if found, err := s.status(); err != nil || reached(found) {
			return found, err
		}
	}
	return status{}, errors.New("the server never got that far")
}

// coreShare returns the percentage of a core that a process uses over a period.
func coreShare(pid int, period time.Duration) (float64, error) {
	var used [2]unix.Timespec
	clock := int32(^pid<<3 | 2) // the process's CPU clock, which is finer than /proc
	err := unix.ClockGettime(clock, &used[0])
	time.Sleep(period)
	err = errors.Join(err, unix.ClockGettime(clock, &used[1]))
	return 100 * float64(used[1].Nano()-used[0].Nano()) / float64(period), err
}
