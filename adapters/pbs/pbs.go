// Package pbs runs jobs on OpenPBS, PBS Professional and Torque.
package pbs

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"scaler/adapters"
)

var (
	replies = adapters.Replies{
		ID:       regexp.MustCompile(`^(\d+(?:\.[\w.-]+)?)$`),
		Limit:    regexp.MustCompile(`would exceed|Maximum number of jobs|Queue is not enabled`),
		Rejected: regexp.MustCompile(`(?i)unknown (queue|resource)|unauthorized|access to queue|violates|exceeds queue resource|illegal|invalid|bad uid|usage:|rejected|cannot be used with|no default queue`),
	}
	unusable      = regexp.MustCompile(`^(-[JtIz]$|--$|(-W ?)?block=true)`)
	asksForChunks = regexp.MustCompile(`(^|-l ?|,)(select|nodes)=`)

	// forgotten matches the complaints that say a job is no more. An outage exits with an error too.
	forgotten = regexp.MustCompile(`Unknown Job Id|Job has finished|nonexistent job id|invalid (for )?state (of|for) job`)
	finished  = regexp.MustCompile(`(\d+)\S* Job has finished`)
	hopeless  = regexp.MustCompile(`^Can Never Run|too many failed attempts`)
)

var states = map[string]adapters.State{
	"Q": adapters.Pending, "W": adapters.Pending, "H": adapters.Pending, "T": adapters.Pending, "M": adapters.Pending,
	"R": adapters.Running, "S": adapters.Running, "U": adapters.Running, "E": adapters.Ending, "F": adapters.Ended, "C": adapters.Ended,
}

// Adapter is the PBS adapter.
type Adapter struct {
	runner adapters.Runner

	mu      sync.Mutex
	version string
}

// New returns an adapter that kills a command after the timeout.
func New(timeout time.Duration) *Adapter { return &Adapter{runner: adapters.Runner{Timeout: timeout}} }

// PollInterval implements adapters.Adapter.
func (*Adapter) PollInterval() time.Duration { return adapters.SharedPoll }

// isTorque needs no server. SLURM and Grid Engine have a qstat too, which gives neither answer.
func (a *Adapter) isTorque(ctx context.Context) (bool, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.version == "" {
		lines, err := a.runner.Call(ctx, adapters.Call{Argv: []string{"sh", "-c", "qstat --version 2>&1"}}) // older ones answer on stderr
		if err != nil && adapters.Complaint(err) == "" && len(lines) == 0 {
			return false, err
		}
		if a.version = versionLine.FindString(strings.Join(lines, "\n")); a.version == "" {
			return false, fmt.Errorf("%w: qstat --version says %.100q", adapters.ErrNoCluster, strings.Join(lines, " "))
		}
	}
	return !strings.HasPrefix(a.version, "pbs_version"), nil
}

var versionLine = regexp.MustCompile(`(?m)^(pbs_version|[Vv]ersion:).*`)

// dropsOutput matches the versions that can leave out copying a job's empty output back, which can hold its nodes for minutes.
var dropsOutput = regexp.MustCompile(`^pbs_version = (1[89]|[2-9]\d+)\.`)

// Submit implements adapters.Adapter.
func (a *Adapter) Submit(ctx context.Context, request adapters.Request) (string, error) {
	return a.runner.Submit(ctx, a, request, replies)
}

// Prepare implements adapters.Adapter. A user's argument that starts with a colon is added to each node's request.
func (a *Adapter) Prepare(ctx context.Context, request adapters.Request) (adapters.Call, error) {
	torque, err := a.isTorque(ctx)
	argv := slices.Concat([]string{"qsub"}, adapters.Option("-q", request.Partition), adapters.Option("-A", request.Account))
	var ofChunk strings.Builder
	for _, arg := range request.Args {
		if strings.HasPrefix(arg, ":") {
			ofChunk.WriteString(arg)
		} else {
			argv = append(argv, arg)
		}
	}
	if !slices.ContainsFunc(request.Args, asksForChunks.MatchString) {
		argv = append(argv, resources(request, ofChunk.String(), torque)...)
	}
	argv = append(argv, "-l", "walltime="+adapters.Clock(request.Walltime), "-N", request.Name, "-S", "/bin/sh", "-r", "n", "-m", "n", "-j", "oe", "-o", "/dev/null")
	if request.After != "" {
		argv = append(argv, "-W", "depend=afterany:"+request.After)
	}
	if err == nil && dropsOutput.MatchString(a.version) {
		argv = append(argv, "-R", "oe")
	}
	return adapters.Call{Argv: argv, Stdin: adapters.Script(request)}, errors.Join(err, adapters.Refuse(request, unusable))
}

// resources has two dialects: Torque accepts select, and then gives one core.
func resources(request adapters.Request, ofChunk string, torque bool) []string {
	part := func(format string, amount int64) string {
		if amount == 0 {
			return ""
		}
		return fmt.Sprintf(format, amount)
	}
	megabytes, gpus := adapters.Megabytes(request.Memory), int64(request.GPUs)
	if torque {
		return []string{"-l", fmt.Sprintf("nodes=%d:ppn=%d", request.Nodes, request.CPUs) + part(":gpus=%d", gpus) + ofChunk + part(",mem=%dmb", int64(request.Nodes)*megabytes)}
	}
	args := []string{"-l", fmt.Sprintf("select=%d:ncpus=%d", request.Nodes, request.CPUs) + part(":mem=%dmb", megabytes) + part(":ngpus=%d", gpus) + ofChunk}
	if request.Nodes > 1 && !strings.Contains(strings.Join(request.Args, " "), "place=") {
		args = append(args, "-l", "place=scatter")
	}
	return args
}

// qstat returns full records of jobs, or of the kind -B or -Q, which Torque wants first. It avoids JSON, which a job's variables can make
// invalid, and history, which makes OpenPBS list nothing where that is off.
func (a *Adapter) qstat(ctx context.Context, kind string, ids ...string) ([]record, error) {
	torque, err := a.isTorque(ctx)
	if err != nil {
		return nil, err
	}
	unwrapped := "-w"
	if torque {
		unwrapped = "-1"
	}
	lines, err := a.runner.Run(ctx, slices.Concat([]string{"qstat"}, strings.Fields(kind), []string{"-f", unwrapped}, ids)...)
	return records(lines), err
}

// List implements adapters.Adapter.
func (a *Adapter) List(ctx context.Context, jobs []adapters.Job) (map[string]adapters.Status, error) {
	statuses, byNumber := map[string]adapters.Status{}, map[string]adapters.Job{}
	jobs, err := a.identify(ctx, jobs)
	if err != nil || len(jobs) == 0 { // given no id, qstat would list everyone's
		return statuses, err
	}
	found, err := a.qstat(ctx, "", adapters.IDs(jobs)...)
	if adapters.Excuse(err, forgotten) != nil {
		return nil, err
	} else if len(found) == 0 && err == nil {
		return nil, errors.New("qstat said nothing about the jobs that it was asked about")
	}
	for _, job := range jobs {
		byNumber[number(job.ID)] = job
	}
	for _, m := range finished.FindAllStringSubmatch(adapters.Complaint(err), -1) {
		statuses[byNumber[m[1]].Name] = adapters.Status{ID: byNumber[m[1]].ID, State: adapters.Ended, Detail: "finished"}
	}
	for _, r := range found {
		if job := byNumber[number(r.name)]; job.Name != "" && strings.HasPrefix(job.Name, r.values["Job_Name"]) { // a new server uses ids again
			statuses[job.Name] = statusOf(job.ID, r)
		}
	}
	return statuses, nil
}

// number is the part of an id that is never cut short.
func number(id string) string { return adapters.ShortHost(id) }

func statusOf(id string, r record) adapters.Status {
	letter, exit := r.values["job_state"], r.values["Exit_status"]+r.values["exit_status"]
	status := adapters.Status{ID: id, State: states[letter], Detail: "state " + letter}
	switch comment := r.values["comment"]; {
	case status.State == adapters.Pending && hopeless.MatchString(comment):
		status.State, status.Detail = adapters.Stuck, comment
	case status.State == adapters.Pending && comment != "":
		status.Detail = strings.TrimPrefix(comment, "Not Running: ")
	case status.State == adapters.Ended && (exit == "-29" || exit == "-11"):
		status.State, status.Detail = adapters.Preempted, "walltime"
	case status.State == adapters.Ended && exit != "":
		status.Detail = "exit status " + exit
	}
	return status
}

// identify finds the ids that are missing, and leaves out the jobs that have none.
func (a *Adapter) identify(ctx context.Context, jobs []adapters.Job) (known []adapters.Job, err error) {
	for _, job := range jobs {
		if job.ID == "" {
			lines, err := a.runner.Run(ctx, slices.Concat([]string{"qselect"}, adapters.Option("-u", adapters.UserName()), []string{"-N", job.Name})...)
			if err != nil {
				return nil, err
			} else if len(lines) == 0 {
				continue
			} else if job.ID = lines[len(lines)-1]; !replies.ID.MatchString(job.ID) {
				return nil, fmt.Errorf("cannot read this line from qselect: %.200q", job.ID)
			}
		}
		known = append(known, job)
	}
	return known, nil
}

// Cancel implements adapters.Adapter. One qdel of a queued job and an unknown one crashes OpenPBS's server.
func (a *Adapter) Cancel(ctx context.Context, jobs []adapters.Job) (failure error) {
	for _, job := range jobs {
		if _, err := a.runner.Run(ctx, "qdel", job.ID); adapters.Excuse(err, forgotten) != nil {
			if failure = err; adapters.Complaint(err) == "" { // it hangs, and so would the rest
				break
			}
		}
	}
	return failure
}
