package main

import (
	"cmp"
	"fmt"
	"os"
	"time"
)

// slowDisk runs commands through a server whose every sync is held up, as on a network home directory.
func slowDisk(s *site) error {
	rate := func(delay time.Duration) func() (float64, error) {
		return func() (float64, error) {
			argv := []string{s.binary, "up", "--foreground", "--max-nodes=0"}
			if delay > 0 {
				argv = append([]string{"strace", "-fqq", "--seccomp-bpf", "-o/dev/null", "-etrace=fsync,fdatasync", fmt.Sprint("-einject=fsync,fdatasync:delay_exit=", delay.Microseconds())}, argv...)
			}
			server, pilot := s.command(argv[0], argv[1:]...), s.command(s.binary, "pilot") // by hand, so that it is not traced
			if err := cmp.Or(s.reset(), server.Start()); err != nil {
				return 0, err
			}
			defer func() { _, _, _ = s.scaler("down"), server.Wait(), pilot.Wait() }()
			for began := time.Now(); time.Since(began) < time.Minute; time.Sleep(50 * time.Millisecond) {
				if _, err := os.Stat(s.path("state/access.json")); err == nil {
					break
				}
			}
			if err := cmp.Or(pilot.Start(), s.scaler("run", "true")); err != nil {
				return 0, err
			}
			took, err := seconds(func() error { return s.scaler("run", fmt.Sprint("--array=1-", spawnTasks/2), "echo", "{i}") })
			return spawnTasks / 2 / took, err
		}
	}
	rates, err := compare(figure{"echo, on this disk", "tasks/s", rate(0)}, figure{"with each sync 20 ms longer", "tasks/s", rate(20 * time.Millisecond)})
	if err == nil {
		fmt.Printf("  that keeps %.2f of the rate\n", rates[1]/rates[0])
	}
	return err
}

// reruns times a task's second start from a blow to its pilot, under the default deadline. SLURM knows of a kill at once.
func reruns(s *site) error {
	return s.onLab(func() error {
		after := func(blow string) func() (float64, error) {
			return func() (float64, error) {
				output, err := s.output("run", "--shell", `date +%s.%N >> times; [ $SCALER_ATTEMPT = 2 ] || { kill -`+blow+` $PPID; sleep 600; }; tail -n 2 times`)
				var first, second float64
				_, scanErr := fmt.Sscan(string(output), &first, &second)
				return second - first, cmp.Or(err, scanErr, s.reset())
			}
		}
		return report(figure{"from a pilot's kill to its task's rerun", "s", after("KILL")}, figure{"from its freezing", "s", after("STOP")})
	})
}
