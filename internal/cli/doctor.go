package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"scaler/adapters/schedulers"
	"scaler/autoscaler"
	"scaler/configs"
	"scaler/internal/server"
	"scaler/internal/shell"
	"scaler/internal/statedir"
	"scaler/internal/units"
	"scaler/internal/view"
	"scaler/queue/client"
	"scaler/queue/ledger"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

// leastFreeDisk is below which the ledger may soon be unable to grow.
const leastFreeDisk = 100 << 20

type doctor struct {
	*app
	failures int
}

func (a *app) doctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check the configuration and the state directory, and show each pool's job script",
		Long: `Check the configuration and the state directory, and show each pool's job script.
With --submit, also send one pilot of one core, and have it run a task.`,
		Example: "  scaler doctor --submit --pool gpu", Args: needs(0, 0),
	}
	submit := cmd.Flags().Bool("submit", false, "prove that a pilot can start, connect and run a task")
	only := cmd.Flags().String("pool", "", "look at this `POOL` alone (default: all, and --submit tries the first)")
	patience := 10 * time.Minute
	cmd.Flags().Var(timeValue(&patience), "timeout", "wait this `TIME` for the pilot")
	configs.AddClusterFlags(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx, restore := signal.NotifyContext(cmd.Context(), os.Interrupt)
		defer restore()
		d := &doctor{app: a}
		pools := d.examine(ctx, *only)
		if *submit && d.failures == 0 {
			ctx, cancel := context.WithTimeout(ctx, patience)
			defer cancel()
			text, err := d.trial(ctx, pools[0])
			d.report("Pilot", text, err)
		}
		if d.failures > 0 {
			return errors.New("found " + units.Count(d.failures, "problem"))
		}
		return nil
	}
	return cmd
}

func (d *doctor) report(what, finding string, err error) {
	mark := "ok  "
	if err != nil {
		mark, finding = "FAIL", err.Error()
		d.failures++
	}
	d.console.printf("%s %s: ", mark, what)
	for i, line := range strings.Split(finding, "\n") {
		d.console.printf("%s%s\n", strings.Repeat(" ", min(i, 1)*7), printable(line))
	}
	_ = d.console.flush() // the buffer keeps its error
}

func (d *doctor) examine(ctx context.Context, only string) (pools []autoscaler.Pool) {
	policy, text, err := server.Foresee(ctx, d.Choices)
	d.report("Settings", text, err)
	pools = slices.DeleteFunc(policy.Pools, func(pool autoscaler.Pool) bool { return only != "" && pool.Name != only })
	if err == nil && len(pools) == 0 {
		d.report("Pool "+only, "", errors.New("there is none of that name: leave out --pool to see them all"))
	}
	remote := slices.ContainsFunc(pools, func(pool autoscaler.Pool) bool { return pool.Scheduler != schedulers.Local })
	text, err = d.checkDir(remote)
	d.report("State directory", text, err)
	jobs, err := server.NewJobs(d.dir(), d.Logging.Level)
	if executable, _ := os.Executable(); err != nil || remote && isScratch(executable) {
		d.note("scaler itself is in " + filepath.Dir(executable) + ", which nodes seldom share: if pilots fail to start, move it under your home")
	}
	for _, pool := range pools {
		request, _ := jobs.Request(pool, ledger.Job{Asked: pool.Size, Walltime: pool.Walltime}, "scaler-ID-p1", pilotNames(pool.NodesPerJob))
		call, err := d.Choices.Files.Dialects.New(pool.Scheduler).Prepare(ctx, request)
		if err == nil && pool.Oversized != "" {
			err = errors.New("its jobs would never start, as " + pool.Oversized)
		}
		d.report("Pool "+pool.Name, strings.TrimSpace(fmt.Sprintf("%s a node, on %s\n$ %s\n%s", pool.Size, pool.Scheduler, shell.Join(call.Argv), call.Stdin)), err)
	}
	return pools
}

func pilotNames(n int) (names []string) {
	for i := range n {
		names = append(names, fmt.Sprint("p", i+1))
	}
	return names
}

func (d *doctor) note(text string) { d.console.printf("note %s\n", printable(text)) }

func isScratch(path string) bool {
	return slices.ContainsFunc([]string{"/tmp/", "/var/tmp/", "/dev/shm/", "/run/"}, func(root string) bool { return strings.HasPrefix(path, root) })
}

func (d *doctor) checkDir(remote bool) (string, error) {
	if err := d.dir().Create(); err != nil {
		return "", err
	}
	owner, err := d.dir().Owner()
	var disk unix.Statfs_t
	if err = cmp.Or(err, unix.Statfs(d.Dir, &disk)); err != nil {
		return "", err
	}
	free := int64(disk.Bavail) * int64(disk.Bsize) //nolint:unconvert // it is narrower on macOS
	if free < leastFreeDisk {
		return "", fmt.Errorf("%s has only %s free: make room, or choose another with --dir", d.Dir, units.FormatSize(free))
	}
	if remote && isScratch(d.Dir) {
		d.note("nodes must see the state directory, and seldom share this one: if pilots fail to start, choose one on a shared filesystem with --dir")
	}
	text := fmt.Sprintf("%s, with %s free", d.Dir, units.FormatSize(free))
	if !d.dir().Used() {
		return text, nil
	}
	status, err := ask(context.Background(), d.app, server.Read, wire.GetStatus, wire.None{})
	if notices := client.PoolNotices(status.Pools); err == nil && notices != nil {
		d.note(strings.Join(notices, " "))
	}
	if owner.PID == 0 {
		return text + "; " + view.Server(status.Server), err
	}
	return fmt.Sprintf("%s; the server is pid %d on %s", text, owner.PID, owner.Host), err
}

// trial runs a task through a server of its own, beside the real one, so that it disturbs no work.
func (d *doctor) trial(ctx context.Context, pool autoscaler.Pool) (finding string, err error) {
	choices := d.Choices
	if pool.Scheduler != schedulers.Allocation && pool.Scheduler != schedulers.Local {
		choices = choices.With("node-cpus", "1").With("node-mem", "512M").With("node-gpus", fmt.Sprint(min(1, pool.Size.GPUs))).
			With("max-nodes", fmt.Sprint(pool.NodesPerJob)).With("walltime", min(10*time.Minute, pool.Walltime).String())
	}
	choices.Files.Pools = slices.DeleteFunc(slices.Clone(choices.Files.Pools), func(other configs.Pool) bool { return other.Name != pool.Name })
	connector := d.connector()
	connector.Dir = statedir.Dir(filepath.Join(d.Dir, "doctor"))
	c, err := connector.Connect(ctx, server.Intent{Purpose: server.Work, Choices: choices, Reconfigure: true})
	if err != nil {
		return "", err
	}
	defer func() {
		c.Conn().Close()
		if downErr := connector.Down(context.WithoutCancel(ctx), false); downErr != nil {
			err = errors.Join(err, fmt.Errorf("%w (with --dir %s)", downErr, connector.Dir))
		} else {
			_ = os.RemoveAll(string(connector.Dir)) // the next trial can use what is left
		}
	}()
	d.console.tell("Sending a pilot to pool %s...", pool.Name)
	return runTrial(ctx, c)
}

func runTrial(ctx context.Context, c *server.Connection) (string, error) {
	rows, err := client.NewGrid(nil, nil)
	dir, dirErr := os.Getwd()
	if err = cmp.Or(err, dirErr); err != nil {
		return "", err
	}
	sent, err := c.Submit(ctx, client.Submission{Command: "true", Rows: rows, Limits: sweep.DefaultLimits(), Launch: sweep.Launch{Dir: dir, Args: []sweep.Template{{{Text: "true"}}}}})
	if err != nil {
		return "", err
	}
	var ran ledger.Attempt
	var pool wire.Pool
	_, err = c.Follow(ctx, sent.Description, client.Follower{
		Finished: func(attempt ledger.Attempt) error { ran = attempt; return nil },
		Progress: func(wire.Progress) error { return nil },
		Enough: func(p wire.Progress) bool {
			pool = append(p.Pools, pool)[0]
			return pool.Trouble+pool.Pause.Reason != ""
		},
	})
	switch trouble := cmp.Or(pool.Pause.Reason, pool.Trouble); {
	case ran.Attempt > 0 && ran.Ending == sweep.Succeeded:
		return fmt.Sprintf("it started on %s, connected and ran a task, all in %s", ran.Node, units.FormatDuration(time.Since(sent.Submitted))), nil
	case ran.Attempt > 0:
		return "", withRemedy(fmt.Sprintf("it connected from %s, but its task failed: %s", ran.Node, ran.Why()), "Work in a directory that the nodes can see.")
	case trouble != "":
		return "", withRemedy(trouble, remedyFor(trouble))
	case ctx.Err() != nil:
		return "", withRemedy(fmt.Sprintf("it did not start in time (%s)", pool.Reason), "The queue may just be busy: raise --timeout, or try another --pool.")
	}
	return "", err
}

func withRemedy(trouble, remedy string) error { return errors.New(trouble + "\n" + remedy) }

func remedyFor(trouble string) string {
	for _, known := range [][2]string{
		{"cannot reach the server", "The nodes cannot connect to this host. Name an address that they can reach with --advertise, or open ports with --listen :FIRST-LAST."},
		{"line of setup failed", "Correct that line of the pool's setup. It runs on the node, in a login shell."},
		{"it wrote no log", "Put the state directory (--dir) on a filesystem that the nodes share with this host."},
		{"not found", "Put scaler itself on a filesystem that the nodes share with this host."},
		{"takes no more jobs", "Try again when some of your other jobs have ended, or the queue has opened."},
		{"rejected the job", "Correct the pool's partition, account, size, walltime or submit_args. The command that was run is shown above."},
	} {
		if strings.Contains(trouble, known[0]) {
			return known[1]
		}
	}
	return "Try the command shown above by hand, and show your site's support what it prints."
}
