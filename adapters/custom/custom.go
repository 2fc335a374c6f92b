// Package custom runs jobs through commands that a site has written for its own scheduler.
package custom

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"time"

	"scaler/adapters"
	"scaler/internal/template"
	"scaler/queue/sweep"
)

// Settings are lines of bash with placeholders, and how to read what they print.
type Settings struct {
	// Submit gets the job's script on stdin. List prints ID NAME STATE [REASON] for each job.
	Submit string `json:"submit,omitempty"`
	List   string `json:"list,omitempty"`
	Cancel string `json:"cancel,omitempty"`
	// These match the id in Submit's stdout, as a group, and the kinds of failure in its stderr.
	JobID    string `json:"job_id,omitempty"`
	Limit    string `json:"limit,omitempty"`
	Rejected string `json:"rejected,omitempty"`
	// States gives the scheduler's words their meaning, each a key of Meanings.
	States map[string]string `json:"states,omitempty"`
}

// Meanings are what a state can mean. List may print these words themselves.
var Meanings = map[string]adapters.State{
	"pending": adapters.Pending, "stuck": adapters.Stuck, "running": adapters.Running,
	"ending": adapters.Ending, "ended": adapters.Ended, "preempted": adapters.Preempted,
}

// Placeholders are those of each command.
var Placeholders = map[string][]string{
	"submit": {"name", "script", "log", "partition", "account", "cpus", "gpus", "mem_mb", "mem_per_cpu_mb", "walltime", "walltime_s", "walltime_min"},
	"list":   {"user"},
	"cancel": {"id", "name"},
}

// Command fills in a line. A pipeline fails if any part does: a failed listing must not pass for an empty one.
func Command(name, line string, values ...string) ([]string, error) {
	args, err := template.Scope{Fields: Placeholders[name]}.Command([]string{"bash", "-o", "pipefail", "-c", line})
	if err != nil {
		return nil, err
	}
	return (&sweep.Launch{Args: args}).Argv(0, values)
}

// Adapter is the adapter of a site's own commands.
type Adapter struct {
	Settings
	runner  adapters.Runner
	replies adapters.Replies
}

// New returns an adapter that kills a command after the timeout. The patterns must be valid.
func New(timeout time.Duration, settings Settings) *Adapter {
	optional := func(pattern string) *regexp.Regexp {
		if pattern == "" {
			return nil
		}
		return regexp.MustCompile(pattern)
	}
	return &Adapter{settings, adapters.Runner{Timeout: timeout}, adapters.Replies{
		ID: regexp.MustCompile(cmp.Or(settings.JobID, `^\D*(\d+)`)), Limit: optional(settings.Limit), Rejected: optional(settings.Rejected),
	}}
}

// PollInterval implements adapters.Adapter.
func (*Adapter) PollInterval() time.Duration { return adapters.SharedPoll }

// Discover implements adapters.Adapter. Nothing is known of the nodes.
func (a *Adapter) Discover(context.Context) ([]adapters.NodeType, error) {
	if a.Settings.Submit == "" || a.Settings.List == "" || a.Settings.Cancel == "" {
		return nil, errors.New("the custom scheduler needs submit, list and cancel under `custom` in the configuration")
	}
	return []adapters.NodeType{{Partition: "custom", Default: true}}, nil
}

// Prepare implements adapters.Adapter. The user's arguments are the line's "$@".
func (a *Adapter) Prepare(_ context.Context, r adapters.Request) (adapters.Call, error) {
	megabytes := adapters.Megabytes(r.Memory)
	argv, err := Command("submit", a.Settings.Submit, r.Name, adapters.ScriptFile(r.Log), r.Log, r.Partition, r.Account,
		strconv.Itoa(r.CPUs), strconv.Itoa(r.GPUs), fmt.Sprint(megabytes), fmt.Sprint((megabytes+int64(r.CPUs)-1)/int64(r.CPUs)),
		adapters.Clock(r.Walltime), fmt.Sprintf("%.0f", r.Walltime.Seconds()), strconv.Itoa(adapters.Minutes(r.Walltime)))
	return adapters.Call{Argv: append(append(argv, "submit"), r.Args...), Stdin: adapters.Script(r)}, err
}

// Submit implements adapters.Adapter.
func (a *Adapter) Submit(ctx context.Context, request adapters.Request) (string, error) {
	if err := adapters.WriteScript(request); err != nil {
		return "", err
	}
	return a.runner.Submit(ctx, a, request, a.replies)
}

// List implements adapters.Adapter. A line with our job's id but not its name is one whose name was cut short.
func (a *Adapter) List(ctx context.Context, jobs []adapters.Job) (map[string]adapters.Status, error) {
	argv, err := Command("list", a.Settings.List, adapters.UserName())
	if err != nil {
		return nil, err
	}
	lines, err := a.runner.Run(ctx, argv...)
	if err != nil {
		return nil, err
	}
	statuses, names := map[string]adapters.Status{}, map[string]string{}
	for _, job := range jobs {
		names[job.Name], names[job.ID] = job.Name, job.Name
	}
	for _, line := range lines {
		words := strings.Fields(line)
		if len(words) < 3 {
			return nil, fmt.Errorf("the list command must print ID NAME STATE, and printed %.200q", line)
		}
		if name := cmp.Or(names[words[1]], names[words[0]]); name != "" && strings.HasPrefix(name, words[1]) {
			statuses[name] = adapters.Status{ID: words[0], State: Meanings[cmp.Or(a.States[words[2]], words[2])], Detail: strings.Join(words[2:], " ")}
		}
	}
	return statuses, nil
}

// Cancel implements adapters.Adapter. A complaint may only mean that the job has gone: the next listing will tell.
func (a *Adapter) Cancel(ctx context.Context, jobs []adapters.Job) error {
	for _, job := range jobs {
		argv, err := Command("cancel", a.Settings.Cancel, job.ID, job.Name)
		if err == nil {
			_, err = a.runner.Run(ctx, argv...)
		}
		if _, exited := errors.AsType[*exec.ExitError](err); err != nil && !exited {
			return err
		}
	}
	return nil
}
