package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"time"
)

// hasHQ reports whether HyperQueue's own command is installed. Its Python package has no job arrays, and is much slower.
func hasHQ() bool {
	_, err := exec.LookPath("hq")
	if err != nil {
		fmt.Println("  hq is not on PATH, so HyperQueue runs only through Python, which underrates it")
	}
	return err == nil
}

// withHQ gives work the id of an hq server that has workers of those many slots, and a way to run hq.
func (s *site) withHQ(slots []int, work func(pid int, hq func(args ...string) error) error) (err error) {
	scratch, err := os.MkdirTemp(s.dir, "")
	if err != nil {
		return err
	}
	command := func(args ...string) *exec.Cmd {
		cmd := s.command("hq", append([]string{"--server-dir", scratch}, args...)...)
		cmd.Dir = scratch
		return cmd
	}
	hq := func(args ...string) error {
		_, err := outputOf(command(args...))
		return err
	}
	processes := []*exec.Cmd{command("server", "start", "--host=127.0.0.1")}
	defer func() {
		err = cmp.Or(err, hq("server", "stop"))
		for _, process := range processes {
			_ = process.Wait() // a worker fails as its server goes
		}
		err = errors.Join(err, os.RemoveAll(scratch))
	}()
	err = cmp.Or(processes[0].Start(), hq("server", "wait"))
	for _, n := range slots {
		worker := command("worker", "start", "--cpus", strconv.Itoa(n))
		processes, err = append(processes, worker), cmp.Or(err, worker.Start())
	}
	if err == nil && slots != nil {
		err = hq("worker", "wait", strconv.Itoa(len(slots)))
	}
	if err != nil {
		return err
	}
	return work(processes[0].Process.Pid, hq)
}

// hqEntrants run a job array. A worker starts one task at a time, so the best is a worker for each core.
func (s *site) hqEntrants() []entrant {
	const tasks = spawnTasks / 2
	array := func(name string, slots []int, flags ...string) entrant {
		return entrant{name, func() (n int, c cost, err error) {
			err = s.withHQ(slots, func(_ int, hq func(...string) error) (err error) {
				c, err = metered(func() error {
					return hq(slices.Concat([]string{"submit", "--wait", fmt.Sprint("--array=1-", tasks)}, flags, []string{"/bin/true"})...)
				})
				return err
			})
			return tasks, c, err
		}}
	}
	tuned := slices.Repeat([]int{8}, runtime.NumCPU())
	return []entrant{
		array("hq", []int{runtime.NumCPU()}),
		array("hq tuned, output kept", tuned, "--stream=."),
		array("hq tuned, output off", tuned, "--stdout=none", "--stderr=none"),
	}
}

// hqHolding is the peak of a server with no workers, after a submission.
func (s *site) hqHolding(title string, rows ...string) figure {
	return figure{"hq, " + title + ": the server's peak", "MB", func() (peak float64, err error) {
		err = s.withHQ(nil, func(pid int, hq func(...string) error) error {
			submitErr := hq(slices.Concat([]string{"submit"}, rows, []string{"true"})...)
			time.Sleep(2 * time.Second) // for whatever it does after answering
			peak, err = peakMegabytes(pid)
			return cmp.Or(submitErr, err)
		})
		return peak, err
	}}
}
