package client

import (
	"context"
	"errors"

	"scaler/queue/ledger"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

// ErrStop ends a visit of tasks early. It is not passed on.
var ErrStop = errors.New("stop")

// Task is a task with its latest attempt.
type Task struct {
	Position, Index int
	State           sweep.State
	Attempts        int
	// Last is the latest attempt. If that is Live, only its place, runtime and output are set.
	Last ledger.Attempt
	Live bool

	record uint64
	note   string
}

// Why says why the task is not done, if there is more to say than its state.
func (t Task) Why() string {
	switch {
	case t.note != "":
		return t.note
	case t.State == sweep.Cancelled:
		return "cancelled"
	case t.Live:
		return ""
	}
	return t.Last.Why()
}

// Tasks visits, in order, the tasks in the spans that are in any of the states, or in any state if none is given.
func (c *Client) Tasks(ctx context.Context, d wire.Description, spans sweep.Spans, states []sweep.State, visit func(Task) error) (err error) {
	if len(spans) == 0 {
		return nil
	}
	request := wire.TasksRequest{Span: sweep.Span{First: spans[0].First, End: spans[len(spans)-1].End}, States: states}
	for request.Span.First < request.Span.End && err == nil {
		request.Span.First, err = c.page(ctx, d, request, spans, visit)
	}
	if errors.Is(err, ErrStop) {
		return nil
	}
	return err
}

// Page visits the first tasks that the request asks for.
func (c *Client) Page(ctx context.Context, d wire.Description, request wire.TasksRequest, visit func(Task) error) error {
	_, err := c.page(ctx, d, request, sweep.Spans{request.Span}, visit)
	return err
}

// page visits those tasks of one reply that are wanted, and returns where the next starts.
func (c *Client) page(ctx context.Context, d wire.Description, request wire.TasksRequest, wanted sweep.Spans, visit func(Task) error) (next int, err error) {
	request.Sweep = d.ID
	page, err := Call(ctx, c, wire.ListTasks, request)
	for _, status := range page.Tasks {
		if err == nil && wanted.Has(status.Position) {
			var task Task
			if task, err = c.complete(ctx, d, status); err == nil {
				err = visit(task)
			}
		}
	}
	return page.Next, err
}

func (c *Client) complete(ctx context.Context, d wire.Description, status wire.TaskStatus) (task Task, err error) {
	task = Task{
		Position: status.Position, Index: d.Rows.Index(status.Position), State: status.State, Attempts: status.Attempts, record: status.Record, note: status.Note,
	}
	if live := status.Live; live != nil {
		task.Live = true
		task.Last = ledger.Attempt{Where: live.Where, Result: sweep.Result{
			Task: task.Position, Attempt: task.Attempts, Runtime: live.Runtime, Output: live.Output, Previous: task.record, Continues: live.Continues,
		}}
		return task, nil
	}
	task.Last, err = c.Attempt(ctx, d, task, task.Attempts)
	return task, err
}

// Attempt returns one of a task's attempts, from 1. It is empty if that has not started.
func (c *Client) Attempt(ctx context.Context, d wire.Description, task Task, number int) (ledger.Attempt, error) {
	if task.Live && number == task.Attempts {
		return task.Last, nil
	}
	return c.reader.Attempt(ctx, task.record, d.ID, task.Position, number)
}

// Values returns the values of a task's fields.
func (c *Client) Values(ctx context.Context, d wire.Description, task Task) ([]string, error) {
	row, err := c.reader.Values(ctx, d.Rows, task.Position)
	return row[:min(len(row), len(d.Spec.Fields))], err
}
