package view

import (
	"scaler/queue/client"
	"scaler/queue/sweep"
)

// Task is a task in JSON. Scripts rely on these names. What is not known is null.
type Task struct {
	Index    int               `json:"index"`
	State    string            `json:"state"`
	Params   map[string]string `json:"params"`
	ExitCode *int              `json:"exit_code"`
	Reason   string            `json:"reason"`
	Attempts int               `json:"attempts"`
	Pool     string            `json:"pool"`
	Node     string            `json:"node"`
	Pilot    string            `json:"pilot"`
	Runtime  *float64          `json:"runtime_s"`
	PeakMem  *int64            `json:"peak_mem_bytes"`
}

// NewTask returns a task with the values of those fields.
func NewTask(task client.Task, fields, values []string) Task {
	last := task.Last
	row := Task{
		Index: task.Index, State: task.State.String(), Reason: task.Why(), Attempts: task.Attempts, Pool: last.Pool, Node: last.Node, Pilot: last.Pilot,
	}
	row.Params = make(map[string]string, len(values))
	for i, value := range values {
		row.Params[fields[i]] = value
	}
	if last.Exit != 0 || task.State == sweep.Done {
		row.ExitCode = &last.Exit
	}
	if last.Attempt > 0 {
		row.Runtime = new(float64(last.Runtime.Microseconds()) / 1e6)
	}
	if last.PeakMem > 0 {
		row.PeakMem = &last.PeakMem
	}
	return row
}
