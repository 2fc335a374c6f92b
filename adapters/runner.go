package adapters

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"scaler/internal/machine"
)

// Call is a command to run, with its input.
type Call struct {
	Argv  []string
	Stdin string
}

// Runner runs a scheduler's commands.
type Runner struct {
	// Timeout is when a command is killed.
	Timeout time.Duration
	// Env is added to the environment.
	Env []string
}

var (
	// jobVariable matches the names of variables that describe a batch job. Inherited, they break the next.
	jobVariable = regexp.MustCompile(`^((SLURMD?|SRUN|PMIX?)_.*|ZE_AFFINITY_MASK|SCALER_JOB.*|NCPUS|NSLOTS|JOB_(ID|NAME)|PE_HOSTFILE|SGE_(TASK|O|STD)\w*|` +
		`PBS_(JOB\w*|O_\w+|NODE\w+|TASKNUM|VNODENUM|ARRAY\w*|ENVIRONMENT|QUEUE|MOMPORT|NP|NUM_\w+|GPUFILE|MICFILE|WALLTIME|VERSION)|` +
		`LSB_(JOB(ID|INDEX\w*|NAME|FILENAME|EXIT_STAT|RES_\w+)|HOSTS|MCPU_HOSTS|DJOB_\w+|QUEUE|SUB_\w+|(OUTPUT|ERROR)FILE|ACCT_FILE|CHK\w+|TRAPSIGS|AFFINITY\w*|BIND\w*|INTERACTIVE))$`)
	// siteVariable leads to the scheduler, though it looks like one of the above.
	siteVariable = regexp.MustCompile(`^SLURM_(CONF|CONF_SERVER|JWT)$`)
	// meddling variables change what a command lists or submits, or hand a job the submitter's GPUs.
	meddling = regexp.MustCompile(`^((SQUEUE|SINFO|SCANCEL)_\w*|SBATCH_(ARRAY_INX|WAIT|CLUSTERS|MEM_\w+|EXPORT|GRES|GPUS\w*)|LSB_BJOBS_FORMAT|` +
		`PBS_DPREFIX|(CUDA|ROCR|HIP)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL)$`)
)

func hidden(entry string) bool {
	name, _, _ := strings.Cut(entry, "=")
	return meddling.MatchString(name) || IsJobVariable(name)
}

// IsJobVariable reports whether a variable describes a batch job.
func IsJobVariable(name string) bool {
	return jobVariable.MatchString(name) && !siteVariable.MatchString(name)
}

// CommandError is a command that failed, with what it printed on stderr.
type CommandError struct {
	Command, Stderr string
	Err             error
}

func (e *CommandError) Error() string {
	if _, exited := errors.AsType[*exec.ExitError](e.Err); exited && e.Stderr != "" {
		return e.Stderr // the scheduler's own words, which name the command
	}
	return strings.TrimSpace(fmt.Sprintf("%s: %v\n%s", e.Command, e.Err, e.Stderr))
}

func (e *CommandError) Unwrap() error { return e.Err }

// Complaint returns the stderr of a command that ran to its end and failed.
func Complaint(err error) string {
	failure, ok := errors.AsType[*CommandError](err)
	if _, exited := errors.AsType[*exec.ExitError](err); !ok || !exited {
		return ""
	}
	return failure.Stderr
}

// Says reports whether err is a failed command whose stderr matches. A nil pattern matches nothing.
func Says(err error, pattern *regexp.Regexp) bool {
	return err != nil && pattern != nil && pattern.MatchString(Complaint(err))
}

// Excuse returns nil for a command whose every complaint matches, and otherwise its error.
func Excuse(err error, pattern *regexp.Regexp) error {
	for line := range strings.SplitSeq(Complaint(err), "\n") {
		if !pattern.MatchString(line) {
			return err
		}
	}
	return nil
}

// Run runs a command and returns the lines of its stdout that are not blank, even if it fails.
func (r Runner) Run(ctx context.Context, argv ...string) ([]string, error) {
	return r.Call(ctx, Call{Argv: argv})
}

// Call is Run for a command with input.
func (r Runner) Call(ctx context.Context, call Call) (lines []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, call.Argv[0], call.Argv[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(call.Stdin), &stdout, &stderr
	cmd.Env = append(slices.DeleteFunc(os.Environ(), hidden), r.Env...)
	// Sites wrap these commands in scripts, so the whole group is killed. A submission must also
	// die with the server, or its job could appear after the next server has looked for it.
	cmd.SysProcAttr = machine.OwnGroup()
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = 200 * time.Millisecond
	// OpenPBS's qsub leaves a helper behind that holds its output.
	if err = cmd.Run(); errors.Is(err, exec.ErrWaitDelay) {
		err = nil
	} else if err != nil {
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			err = errors.New("no answer in time")
		}
		err = &CommandError{Command: call.Argv[0], Stderr: strings.TrimSpace(stderr.String()), Err: err}
	}
	for line := range strings.Lines(stdout.String()) {
		if line = strings.TrimSpace(line); line != "" {
			lines = append(lines, line)
		}
	}
	return lines, err
}

// Replies say how to read what a submit command prints. Any other failure may have created a job.
type Replies struct {
	// ID matches a line of stdout, with the id as its first group. Sites add lines of their own.
	ID              *regexp.Regexp
	Limit, Rejected *regexp.Regexp
}

// Submit prepares and runs a submission, and sorts its failure.
func (r Runner) Submit(ctx context.Context, adapter Adapter, request Request, replies Replies) (id string, err error) {
	call, err := adapter.Prepare(ctx, request)
	if err != nil {
		return "", err
	}
	lines, err := r.Call(ctx, call)
	switch {
	case Says(err, replies.Limit):
		return "", fmt.Errorf("%w: %w", ErrLimit, err)
	case Says(err, replies.Rejected), errors.Is(err, exec.ErrNotFound):
		return "", fmt.Errorf("%w: %w", ErrRejected, err)
	case err != nil:
		return "", err
	}
	for _, line := range slices.Backward(lines) {
		if m := replies.ID.FindStringSubmatch(line); m != nil {
			return m[1], nil
		}
	}
	return "", fmt.Errorf("%s printed no job id: %.200q", call.Argv[0], strings.Join(lines, "\n"))
}

// Refuse rejects a request if one of the user's arguments matches: those make more than one job,
// none at all, or one that the command waits for.
func Refuse(request Request, unusable *regexp.Regexp) error {
	if i := slices.IndexFunc(request.Args, unusable.MatchString); i >= 0 {
		return fmt.Errorf("%w: a pilot's job cannot have %s: take it out of submit_args", ErrRejected, request.Args[i])
	}
	return nil
}

// Option returns a flag with its value, or nothing if that is empty.
func Option(flag, value string) []string {
	if value == "" {
		return nil
	} else if strings.HasSuffix(flag, "=") {
		return []string{flag + value}
	}
	return []string{flag, value}
}

// UserName is the name under which jobs are submitted. A static binary cannot ask a directory service.
func UserName() string {
	if current, err := user.Current(); err == nil {
		return current.Username
	}
	return cmp.Or(os.Getenv("LOGNAME"), os.Getenv("USER"))
}

// ShortHost leaves out a host's domain.
func ShortHost(host string) string {
	short, _, _ := strings.Cut(host, ".")
	return short
}

// Megabytes rounds a size up.
func Megabytes(size int64) int64 { return (size + 1<<20 - 1) >> 20 }

// Minutes rounds a time up.
func Minutes(d time.Duration) int { return int((d + time.Minute - 1) / time.Minute) }

// Clock writes a time as HH:MM:SS.
func Clock(d time.Duration) string {
	seconds := int((d + time.Second - 1) / time.Second)
	return fmt.Sprintf("%02d:%02d:%02d", seconds/3600, seconds/60%60, seconds%60)
}
