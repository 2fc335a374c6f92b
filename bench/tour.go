package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// tours are command lines with N for their size, which are shown unless they start with a space. The first runs on phantoms that each print a line, and fail one task in a hundred.
var tours = []struct {
	sizes    []int
	phantoms bool
	steps    []string
}{
	{[]int{10_000, 1_000_000}, true, []string{
		" (echo a,b; seq -f '%.0f,some words' N) > rows.csv", "scaler submit --name a --csv rows.csv --reruns 0 --paused true {a}", "scaler cancel a", "scaler retry a",
		"scaler resume a; scaler wait a || true", "scaler status", "scaler why a", "scaler report a", "scaler tasks a", "scaler tasks a --json", "scaler tasks a --csv",
		"scaler tasks a --state failed", "scaler logs a:5000", "scaler logs a", "scaler retry a", " scaler wait a || true", " echo x,y >> rows.csv",
		"scaler submit --name a --extend --csv rows.csv --reruns 0 true {a}", " scaler wait a || true", "scaler rm a",
		" scaler submit --name s0 --paused --array 1-N true; scaler submit --name s1 --after-each s0 --array 1-N true; scaler submit --name s2 --after-each s1 --array 1-N true",
		"scaler cancel s0:7; scaler resume s0; scaler wait s2 || true # a chain of three, task by task",
	}},
	{[]int{1000, 10_000}, false, []string{"scaler run --name small --array 1-N head -c 1000 /dev/zero", "scaler logs small", "scaler down; scaler logs small:7", "scaler repair"}},
	{[]int{10, 100}, false, []string{
		"scaler run --name large head -c NM /dev/zero", "scaler logs large", "scaler rm large",
		" scaler submit --name c0 --paused true; for i in $(seq N); do scaler submit --name c$i --after c$((i-1)) true; done",
		"scaler resume c0; scaler wait cN # a chain of sweeps",
	}},
}

// tour times the commands that no other benchmark does, at two sizes, to show any that grows faster than its job.
func tour(s *site) error {
	s.env = []string{"PATH=" + filepath.Dir(s.binary) + ":" + os.Getenv("PATH")}
	for _, t := range tours {
		times := make([]string, len(t.steps))
		for _, size := range t.sizes {
			stop, err := func() {}, cmp.Or(s.reset(), s.scaler("up"))
			if t.phantoms && err == nil {
				var pilots *phantoms
				if pilots, err = s.haunt(100, node, time.Millisecond); err == nil {
					pilots.failEvery.Store(100)
					pilots.prints.Store(true)
					stop = pilots.stop
				}
			}
			for i, line := range t.steps {
				cmd := s.command("sh", "-c", strings.ReplaceAll(line, "N", strconv.Itoa(size)))
				took, runErr := seconds(cmd.Run)
				if times[i] += fmt.Sprintf("%9.3f", took); runErr != nil {
					err = cmp.Or(err, fmt.Errorf("%s: %w", line, runErr))
				}
			}
			stop()
			if err := cmp.Or(err, s.kill()); err != nil {
				return err
			}
		}
		fmt.Printf("  %9d%9d  N, and the seconds of one run\n", t.sizes[0], t.sizes[1])
		for i, line := range t.steps {
			if line[0] != ' ' {
				fmt.Printf("  %s  %s\n", times[i], line)
			}
		}
	}
	return nil
}
