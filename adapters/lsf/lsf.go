// Package lsf runs jobs on IBM Spectrum LSF and on volclava.
package lsf

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"scaler/adapters"
)

var (
	// Nearly every failure exits with 255, so only the words tell them apart.
	replies = adapters.Replies{
		ID:    regexp.MustCompile(`Job <(\d+)> is submitted`),
		Limit: regexp.MustCompile(`Pending job threshold|Queue has been closed|pending job limit`),
		Rejected: regexp.MustCompile(`(?i)no such queue|cannot use the queue|cannot exceed|does not have enough|bad |aborted by esub|` +
			`usage:|invalid|illegal|too (many|few)|must be|not allowed|permission denied`),
	}
	unusable = regexp.MustCompile(`^-(I\w*|K|pack)$`)

	noneFound  = regexp.MustCompile(`is not found|No \w* ?job found`)
	understood = regexp.MustCompile(`^JOBID|` + noneFound.String())
	gone       = regexp.MustCompile(`already finished|No matching job|in progress|being terminated`)
	listed     = regexp.MustCompile(`^(\d+) +\S+ +([A-Z]+) `)
	hostCount  = regexp.MustCompile(`(: \d+ hosts?)?;$`)
)

var states = map[string]adapters.State{
	"PEND": adapters.Pending, "PSUSP": adapters.Pending, "WAIT": adapters.Pending, "PROV": adapters.Pending,
	"RUN": adapters.Running, "USUSP": adapters.Running, "SSUSP": adapters.Running,
	"DONE": adapters.Ended, "EXIT": adapters.Ended, "ZOMBI": adapters.Ended,
}

// Adapter is the LSF adapter.
type Adapter struct {
	runner   adapters.Runner
	settings Settings

	mu      sync.Mutex
	dialect *dialect
	reasons map[string]adapters.Status
	asked   time.Time
}

// New returns an adapter that kills a command after the timeout.
func New(timeout time.Duration, settings Settings) *Adapter {
	// Left to themselves, its commands try for ever.
	return &Adapter{runner: adapters.Runner{Timeout: timeout, Env: []string{"LSB_NTRIES=1"}}, settings: settings}
}

// PollInterval implements adapters.Adapter.
func (*Adapter) PollInterval() time.Duration { return adapters.SharedPoll }

// Submit implements adapters.Adapter.
func (a *Adapter) Submit(ctx context.Context, request adapters.Request) (string, error) {
	if a.settings.ScriptAsArgument {
		if err := adapters.WriteScript(request); err != nil {
			return "", err
		}
	}
	return a.runner.Submit(ctx, a, request, replies)
}

// Prepare implements adapters.Adapter.
func (a *Adapter) Prepare(ctx context.Context, request adapters.Request) (adapters.Call, error) {
	site, err := a.site(ctx)
	if err != nil {
		return adapters.Call{}, err
	}
	argv := slices.Concat([]string{"bsub"}, adapters.Option("-q", request.Partition), adapters.Option("-P", request.Account))
	var own []string // volclava takes only one -R
	for i := 0; i < len(request.Args); i++ {
		if request.Args[i] == "-R" && i+1 < len(request.Args) {
			i++
			own = append(own, request.Args[i])
		} else {
			argv = append(argv, request.Args[i])
		}
	}
	argv = append(argv, "-J", request.Name, "-n", strconv.Itoa(request.Nodes*request.CPUs), "-W", strconv.Itoa(adapters.Minutes(request.Walltime)),
		"-R", site.requirement(request, strings.Join(own, " ")), "-o", "/dev/null")
	if request.Memory > 0 && !slices.Contains(request.Args, "-M") {
		argv = append(argv, "-M", site.amount(request.Memory, site.limitUnit))
	}
	if request.After != "" {
		argv = append(argv, "-w", "ended("+request.After+")")
	}
	if site.ibm { // volclava refuses these; its sites count GPUs as a resource, in submit_args
		if argv = append(argv, "-rn"); request.GPUs > 0 && !slices.Contains(request.Args, "-gpu") {
			argv = append(argv, "-gpu", fmt.Sprintf("num=%d:j_exclusive=yes", request.GPUs))
		}
	}
	call := adapters.Call{Argv: argv, Stdin: adapters.Script(request)}
	if a.settings.ScriptAsArgument {
		call = adapters.Call{Argv: append(argv, adapters.ScriptFile(request.Log))}
	}
	return call, adapters.Refuse(request, unusable)
}

// requirement adds to the user's own the sections that it lacks.
func (d *dialect) requirement(request adapters.Request, own string) string {
	var avoided []string
	for _, host := range request.Exclude {
		avoided = append(avoided, "hname!='"+adapters.ShortHost(host)+"'")
	}
	if avoided != nil && !strings.Contains(own, "select[") {
		own = "select[" + strings.Join(avoided, " && ") + "] " + own
	}
	if request.Nodes == 1 && !strings.Contains(own, "span[") {
		own += " span[hosts=1]"
	} else if !strings.Contains(own, "span[") {
		own += fmt.Sprintf(" span[ptile=%d]", request.CPUs)
	}
	// A job with every slot has no rival for memory, and might wait for ever for all of it to be free.
	if reserved := request.Memory; reserved > 0 && !request.WholeNode && !strings.Contains(own, "mem=") {
		if d.perSlot {
			reserved = (reserved + int64(request.CPUs) - 1) / int64(request.CPUs)
		}
		memory := "rusage[mem=" + d.amount(reserved, d.reserveUnit)
		if strings.Contains(own, "rusage[") {
			own = strings.Replace(own, "rusage[", memory+":", 1)
		} else {
			own += " " + memory + "]"
		}
	}
	return strings.TrimSpace(own)
}

// List implements adapters.Adapter. Ids wrap around, so it goes by name.
func (a *Adapter) List(ctx context.Context, jobs []adapters.Job) (map[string]adapters.Status, error) {
	statuses, err := a.bjobs(ctx, "-a", jobs)
	for name, status := range statuses {
		if status.Detail == "PEND" {
			status.Detail = cmp.Or(a.reason(ctx, name, jobs), status.Detail)
			statuses[name] = status
		}
	}
	return statuses, err
}

// reason says why a job is pending. That takes a call of its own, which is seldom made.
func (a *Adapter) reason(ctx context.Context, name string, jobs []adapters.Job) string {
	a.mu.Lock()
	reasons, age := a.reasons, time.Since(a.asked)
	a.mu.Unlock()
	if _, known := reasons[name]; age > 10*adapters.SharedPoll || !known && age > 2*adapters.SharedPoll {
		reasons, _ = a.bjobs(ctx, "-p", jobs) // it can do without
		a.mu.Lock()
		a.reasons, a.asked = reasons, time.Now()
		a.mu.Unlock()
	}
	return reasons[name].Detail
}

// bjobs lists jobs. With -p, reasons follow a job's line, and the last is the most telling.
func (a *Adapter) bjobs(ctx context.Context, which string, jobs []adapters.Job) (map[string]adapters.Status, error) {
	statuses, ours, prefix := map[string]adapters.Status{}, map[string]bool{}, jobs[0].Name
	for _, job := range jobs {
		for ours[job.Name] = true; !strings.HasPrefix(job.Name, prefix); {
			prefix = prefix[:len(prefix)-1]
		}
	}
	lines, err := a.runner.Run(ctx, "bjobs", "-w", which, "-J", prefix+"*")
	if adapters.Excuse(err, noneFound) != nil {
		return nil, err
	} else if len(lines) > 0 && !slices.ContainsFunc(lines, understood.MatchString) {
		return nil, fmt.Errorf("cannot read this line from bjobs: %.200q", lines[0])
	}
	var current string
	for _, line := range lines {
		if m := listed.FindStringSubmatch(line); m != nil {
			words := append(strings.Fields(line), "")
			if current = words[slices.IndexFunc(words, func(word string) bool { return ours[word] || word == "" })]; current != "" {
				statuses[current] = adapters.Status{ID: m[1], State: states[m[2]], Detail: m[2]}
			}
		} else if status, found := statuses[current]; found && which == "-p" {
			status.Detail = hostCount.ReplaceAllString(line, "")
			statuses[current] = status
		}
	}
	return statuses, nil
}

// Cancel implements adapters.Adapter.
func (a *Adapter) Cancel(ctx context.Context, jobs []adapters.Job) error {
	ids := adapters.IDs(jobs)
	if slices.ContainsFunc(ids, func(id string) bool { return adapters.Number(id) == 0 }) {
		return errors.New("refusing to cancel job 0, which stands for all of the user's jobs")
	}
	_, err := a.runner.Run(ctx, append([]string{"bkill"}, ids...)...)
	return adapters.Excuse(err, gone)
}
