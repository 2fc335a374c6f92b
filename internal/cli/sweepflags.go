package cli

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"scaler/configs"
	"scaler/internal/shell"
	"scaler/internal/template"
	"scaler/queue/client"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

// maxDisplay is how much of a command the server keeps for display.
const maxDisplay = 500

// sweepFlags are the flags that describe a sweep, for `run` and `submit`.
type sweepFlags struct {
	flags  *pflag.FlagSet
	rows   rowFlags
	needs  *needFlags
	limits sweep.Limits
	after  wire.After
	// given has the parts of the launch that a flag sets as they are.
	given  sweep.Launch
	labels []string

	name, script, cwd, wrap, stdout, stderr, maxFailures string
	env                                                  []string
	extend, paused, dryRun                               bool
}

func newSweepFlags(flags *pflag.FlagSet) *sweepFlags {
	f := &sweepFlags{flags: flags, limits: sweep.DefaultLimits()}
	flags.SetInterspersed(false) // what follows the command is the command's
	f.rows.register(flags)
	flags.StringVar(&f.script, "shell", "", "run a `SCRIPT` in sh, in place of a command")
	flags.StringVar(&f.name, "name", "", "give the sweep a `NAME`; submitting it again runs only what is not done")
	flags.BoolVar(&f.extend, "extend", false, "add the new rows to the sweep of that name")
	f.needs = newNeedFlags(flags)
	flags.StringSliceVar(&f.limits.Pools, "pool", nil, "run only in these `POOLS` (default: any that fits)")
	flags.StringArrayVar(&f.labels, "label", nil, "run only in pools that have the label `KEY=VALUE`")
	flags.StringVar(&f.given.Require, "require", "", "run only on nodes where this `CHECK`, a line of shell, succeeds")
	flags.Var(threadsValue(&f.given.Threads), "threads", "set OMP_NUM_THREADS and its like to `N|unset` (default: the task's cores)")
	flags.BoolVar(&f.given.NoPin, "no-pin", false, "let tasks run on any of the pilot's cores")
	flags.Var(checkpointValue(&f.limits.Checkpoint), "checkpoint-signal", "warn a task with `SIGNAL@TIME` ahead of walltime, as in USR1@5m, and at once on preemption")
	flags.Var(countValue(&f.limits.Checkpoint.ExitCode, 1), "requeue-exit-code", "continue a task later if it exits with code `N`")
	flags.Var(timeValue(&f.limits.KillGrace), "kill-grace", "the `TIME` between SIGTERM and SIGKILL")
	flags.Var(countValue(&f.limits.Retries, 0), "retries", "run a failed task up to `N` more times")
	flags.Var(countValue(&f.limits.Reruns, 0), "reruns", "run a task up to `N` more times after losing its pilot; 0 means at most once")
	flags.Var(countValue(&f.limits.MaxRunning, 1), "max-running", "run at most `N` tasks at once")
	flags.StringVar(&f.maxFailures, "max-failures", "", "pause the sweep once `N|P%` tasks have failed (default: after ten core-hours of nothing but failure)")
	flags.Var(sizeValue(&f.limits.MaxOutput), "max-output", "fail a task that prints more than this `SIZE`")
	flags.Var(countValue(&f.limits.Priority, math.MinInt), "priority", "go before sweeps whose `N` is lower (default 0); equal ones share the cores")
	flags.StringSliceVar(&f.after.All, "after", nil, "start once every task of these `SWEEPS` has succeeded")
	flags.StringSliceVar(&f.after.Each, "after-each", nil, "start each task once that of the same index in these `SWEEPS` has succeeded")
	flags.BoolVar(&f.after.SameNode, "same-node", false, "run each task on the node where the one before it (--after-each) ran")
	flags.StringVar(&f.wrap, "wrap", "", "put this `COMMAND` before each task's, as in 'apptainer exec x.sif'")
	flags.StringArrayVar(&f.env, "env", nil, "set `NAME=VALUE` in the tasks' environment")
	flags.StringVar(&f.cwd, "cwd", "", "start tasks in this `DIRECTORY` (default: the present one)")
	flags.StringVar(&f.stdout, "stdout", "", "write each task's stdout to a file `PATTERN` such as out/{i}.txt, and do not keep it")
	flags.StringVar(&f.stderr, "stderr", "", "the same for stderr, to a file `PATTERN`")
	flags.StringVar(&f.given.OnFinish, configs.OnFinish, "", "have the server run this `COMMAND`, a line of shell, when the sweep ends or is paused for failing")
	configs.MarkOwn(flags, configs.OnFinish)
	flags.BoolVar(&f.paused, "paused", false, "start no task until the sweep is resumed")
	flags.BoolVar(&f.dryRun, "dry-run", false, "print each task's command, and submit nothing")
	return f
}

// submission checks everything that can be checked without a server. The caller closes its rows.
func (f *sweepFlags) submission(args []string) (s client.Submission, err error) {
	argv, err := f.command(args)
	if err = cmp.Or(err, f.check()); err != nil {
		return s, err
	}
	var maxRunning int
	if s.Rows, maxRunning, err = f.rows.read(f.flags, template.Names(slices.Concat([]string{f.stdout, f.stderr, f.wrap}, f.needs.texts(), argv)...)); err != nil {
		return s, err
	}
	scope := template.Scope{Fields: s.Rows.Fields, Line: f.flags.Changed("lines"), AnyCase: f.flags.Changed("csv") || f.flags.Changed("jsonl")}
	if err = cmp.Or(f.describe(&s, scope), f.addCommand(&s, argv, scope)); err != nil {
		s.Rows.Close()
	}
	s.Limits.MaxRunning = cmp.Or(s.Limits.MaxRunning, maxRunning)
	s.Command = shorten(cmp.Or(f.script, shell.Display(argv), "{command}"), maxDisplay)
	return s, err
}

// describe fills in all but the rows and what is run.
func (f *sweepFlags) describe(s *client.Submission, scope template.Scope) error {
	s.Name, s.Limits, s.Paused, s.Extend, s.After = f.name, f.limits, f.paused, f.extend, f.after
	s.Limits.Hook = f.given.OnFinish != ""
	var problems [4]error
	s.Limits.MaxFailures, problems[0] = parseMaxFailures(f.maxFailures, s.Rows.Count())
	s.Limits.Needs, s.RowNeeds, problems[1] = f.needs.compile(&scope)
	s.Limits.Labels, problems[2] = parsePairs("--label", f.labels)
	s.Launch, problems[3] = f.launch(scope)
	return cmp.Or(problems[:]...)
}

func (f *sweepFlags) command(args []string) (argv []string, err error) {
	ways := 0
	for _, given := range []bool{len(args) > 0, f.flags.Changed("shell"), f.flags.Changed("commands")} {
		if given {
			ways++
		}
	}
	switch {
	case ways == 0:
		return nil, errors.New("there is no command to run: give one after --, as in `scaler run --array 1-10 -- echo {i}`")
	case ways > 1:
		return nil, errors.New("give only one of a command, --shell and --commands; the script of --shell needs quotes around it")
	case f.flags.Changed("shell"):
		return []string{"/bin/sh", "-c", f.script}, nil
	}
	return args, nil
}

func (f *sweepFlags) check() error {
	if f.flags.Changed("name") || f.name != "" {
		if err := sweep.ValidateName(f.name); err != nil {
			return err
		}
	} else if f.extend {
		return errors.New("--extend needs the --name of the sweep to extend")
	}
	if f.after.SameNode && (f.given.Require != "" || len(f.after.Each) == 0) {
		return errors.New("--same-node needs --after-each, and the first sweep chooses the node: give any --require to that one")
	}
	for _, entry := range f.env {
		if name, _, ok := strings.Cut(entry, "="); !ok || name == "" {
			return fmt.Errorf("--env %q is not NAME=VALUE; tasks have your environment already", entry)
		}
	}
	return f.limits.Validate()
}

func parseMaxFailures(text string, tasks int) (int, error) {
	if text == "" {
		return 0, nil
	}
	if percent, ok := strings.CutSuffix(text, "%"); ok {
		if share, err := strconv.ParseFloat(percent, 64); err == nil && share > 0 && share <= 100 {
			return int(math.Ceil(share * float64(tasks) / 100)), nil
		}
	} else if n, err := strconv.Atoi(text); err == nil && n >= 1 {
		return n, nil
	}
	return 0, fmt.Errorf("--max-failures %q is not a count from 1 or a share such as 5%%; 100%% never pauses", text)
}

func (f *sweepFlags) launch(scope template.Scope) (launch sweep.Launch, err error) {
	launch = f.given
	launch.Env, launch.Inherited, launch.Variables = f.env, os.Environ(), scope.Variables()
	if launch.Host, err = os.Hostname(); err != nil {
		return launch, err
	}
	if launch.Dir, err = filepath.Abs(f.cwd); err != nil {
		return launch, err
	}
	if info, err := os.Stat(launch.Dir); err != nil || !info.IsDir() {
		return launch, fmt.Errorf("--cwd: there is no directory %s", launch.Dir)
	}
	if launch.Args, err = scope.Wrapper(f.wrap); err != nil {
		return launch, fmt.Errorf("--wrap: %w", err)
	}
	return launch, nil
}

func (f *sweepFlags) addCommand(s *client.Submission, argv []string, scope template.Scope) (err error) {
	args := []sweep.Template{{{Text: "/bin/sh"}}, {{Text: "-c"}}, {{Form: sweep.Plain}}} // --commands: the row is the script
	if len(argv) > 0 {
		if args, err = scope.Command(argv); err != nil {
			return err
		}
	}
	s.Launch.Args = append(s.Launch.Args, args...)
	if s.Launch.Stdout, err = filePattern(scope, "--stdout", f.stdout, s.Rows); err != nil {
		return err
	}
	s.Launch.Stderr, err = filePattern(scope, "--stderr", f.stderr, s.Rows)
	return err
}

// filePattern compiles the name of an output file, and refuses one that tasks would overwrite in turn.
func filePattern(scope template.Scope, flag, text string, rows *client.RowSet) (sweep.Template, error) {
	if text == "" {
		return nil, nil
	}
	pattern, err := scope.Text(text)
	if err != nil || text == os.DevNull || pattern.Uses(sweep.IndexField) {
		return pattern, err
	}
	seen := map[string]int{}
	return pattern, rows.Each(func(index int, values []string) error {
		path, err := pattern.Expand(index, values)
		if other, taken := seen[path]; taken {
			return fmt.Errorf("%s: tasks %d and %d would both write %s: put {i} in the name", flag, other, index, path)
		}
		seen[path] = index
		return err
	})
}
