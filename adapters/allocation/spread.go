package allocation

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"scaler/adapters"
)

// Spread runs each script on a node of its own, and returns when all have ended. It is the process
// of a job with several nodes. The scheduler's signals must not end it before them, so it passes them on.
func Spread(ctx context.Context, job adapters.Insider, scripts []string) error {
	if job == nil {
		return ErrOutside
	}
	found, err := job.Allocation(ctx)
	if err != nil {
		return err
	} else if len(found.Nodes) < len(scripts) {
		return fmt.Errorf("the job has %d nodes, and %d were asked for", len(found.Nodes), len(scripts))
	}
	signals, ended := make(chan os.Signal, 1), make(chan error)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGUSR2)
	var here *os.Process
	for i, script := range scripts {
		argv := job.Launch(found.Nodes[i], script)
		cmd := exec.Command(argv[0], argv[1:]...)
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		if err := cmd.Start(); err != nil {
			return err
		} else if argv[0] == "/bin/sh" {
			here = cmd.Process
		}
		go func() { ended <- cmd.Wait() }()
	}
	for left := len(scripts); left > 0; {
		select {
		case failure := <-ended:
			err, left = cmp.Or(err, failure), left-1
		case received := <-signals:
			if here != nil { // the others get theirs from the scheduler, and srun would kill its own outright
				_ = here.Signal(received)
			}
		}
	}
	return err
}
