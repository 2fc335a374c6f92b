package cli

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"scaler/internal/shell"
	"scaler/internal/template"
	"scaler/queue/client"
	"scaler/queue/sweep"
)

// maxDisplay is how much of a command the server keeps for display.
const maxDisplay = 500

// sweepFlags are the flags that describe a sweep, for `run` and `submit`.
type sweepFlags struct {
	flags  *pflag.FlagSet
	rows   rowFlags
	limits sweep.Limits

	name, script, cwd, stdout, stderr, maxFailures string
	env                                            []string
	extend, paused, dryRun                         bool
}

func newSweepFlags(flags *pflag.FlagSet) *sweepFlags {
	f := &sweepFlags{flags: flags, limits: sweep.DefaultLimits()}
	flags.SetInterspersed(false) // what follows the command is the command's
	f.rows.register(flags)
	flags.StringVar(&f.script, "shell", "", "run a `SCRIPT` in sh, in place of a command")
	flags.StringVar(&f.name, "name", "", "give the sweep a `NAME`; submitting it again runs only what is not done")
	flags.BoolVar(&f.extend, "extend", false, "add the new rows to the sweep of that name")
	flags.Var(countValue(&f.limits.CPUs, 1), "cpus", "book `N` cores for each task")
	flags.Var(timeValue(&f.limits.Time), "time", "stop a task after this `TIME`, and start it only on a pilot with that much left")
	flags.Var(timeValue(&f.limits.KillGrace), "kill-grace", "the `TIME` between SIGTERM and SIGKILL")
	flags.Var(countValue(&f.limits.Retries, 0), "retries", "run a failed task up to `N` more times")
	flags.Var(countValue(&f.limits.Reruns, 0), "reruns", "run a task up to `N` more times after losing its pilot; 0 means at most once")
	flags.Var(countValue(&f.limits.MaxRunning, 1), "max-running", "run at most `N` tasks at once")
	flags.StringVar(&f.maxFailures, "max-failures", "", "pause the sweep once `N|P%` tasks have failed (default: after ten core-hours of nothing but failure)")
	flags.Var(sizeValue(&f.limits.MaxOutput), "max-output", "fail a task that prints more than this `SIZE`")
	flags.StringArrayVar(&f.env, "env", nil, "set `NAME=VALUE` in the tasks' environment")
	flags.StringVar(&f.cwd, "cwd", "", "start tasks in this `DIRECTORY` (default: the present one)")
	flags.StringVar(&f.stdout, "stdout", "", "write each task's stdout to a file `PATTERN` such as out/{i}.txt, and do not keep it")
	flags.StringVar(&f.stderr, "stderr", "", "the same for stderr, to a file `PATTERN`")
	flags.BoolVar(&f.paused, "paused", false, "start no task until the sweep is resumed")
	flags.BoolVar(&f.dryRun, "dry-run", false, "print each task's command, and submit nothing")
	return f
}

// submission checks everything that can be checked without a server. The caller closes its rows.
func (f *sweepFlags) submission(args []string) (s client.Submission, err error) {
	s = client.Submission{Name: f.name, Limits: f.limits, Paused: f.paused, Extend: f.extend}
	argv, err := f.command(args)
	if err = cmp.Or(err, f.check()); err != nil {
		return s, err
	}
	var maxRunning int
	if s.Rows, maxRunning, err = f.rows.read(f.flags, template.Names(append([]string{f.stdout, f.stderr}, argv...)...)); err != nil {
		return s, err
	}
	s.Limits.MaxRunning = cmp.Or(s.Limits.MaxRunning, maxRunning)
	if s.Limits.MaxFailures, err = parseMaxFailures(f.maxFailures, s.Rows.Count()); err == nil {
		s.Launch, err = f.launch(argv, s.Rows)
	}
	if err != nil {
		s.Rows.Close()
	}
	s.Command = shorten(cmp.Or(f.script, shell.Display(argv), "{command}"), maxDisplay)
	return s, err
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
	if f.flags.Changed("name") {
		if err := sweep.ValidateName(f.name); err != nil {
			return err
		}
	} else if f.extend {
		return errors.New("--extend needs the --name of the sweep to extend")
	}
	if f.flags.Changed("time") && f.limits.Time == 0 {
		return errors.New("--time must be more than zero; leave it out for no limit")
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

func (f *sweepFlags) launch(argv []string, rows *client.RowSet) (launch sweep.Launch, err error) {
	scope := template.Scope{Fields: rows.Fields, Line: f.flags.Changed("lines"), AnyCase: f.flags.Changed("csv") || f.flags.Changed("jsonl")}
	launch = sweep.Launch{Env: f.env, Inherited: os.Environ(), Variables: scope.Variables()}
	if launch.Host, err = os.Hostname(); err != nil {
		return launch, err
	}
	if launch.Dir, err = filepath.Abs(f.cwd); err != nil {
		return launch, err
	}
	if info, err := os.Stat(launch.Dir); err != nil || !info.IsDir() {
		return launch, fmt.Errorf("--cwd: there is no directory %s", launch.Dir)
	}
	if len(argv) == 0 { // --commands: the row is the script
		launch.Args = []sweep.Template{{{Text: "/bin/sh"}}, {{Text: "-c"}}, {{Form: sweep.Plain}}}
	} else if launch.Args, err = scope.Command(argv); err != nil {
		return launch, err
	}
	if launch.Stdout, err = filePattern(scope, "--stdout", f.stdout, rows); err != nil {
		return launch, err
	}
	if launch.Stderr, err = filePattern(scope, "--stderr", f.stderr, rows); err != nil {
		return launch, err
	}
	return launch, nil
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
