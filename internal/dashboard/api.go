package dashboard

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"scaler/internal/view"
	"scaler/queue/client"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

const (
	sweepsShown = 100
	pageRows    = 15
	logBytes    = 64 << 10
)

func (s *Site) overview(r *http.Request) (any, error) {
	span, _ := time.ParseDuration(r.FormValue("span")) // with none, there is no history
	status, statusErr := client.Call(r.Context(), s.Client, wire.GetStatus, wire.None{})
	timeline, err := client.Call(r.Context(), s.Client, wire.GetTimeline, span)
	status.Pilots = nil // the pools count them
	shown := view.NewStatus(status)
	slices.SortStableFunc(shown.Sweeps, func(a, b view.Sweep) int { // the unfinished first, and then the latest
		return cmp.Or(cmp.Compare(min(b.Unfinished(), 1), min(a.Unfinished(), 1)), b.ID-a.ID)
	})
	shown.Sweeps = shown.Sweeps[:min(len(shown.Sweeps), sweepsShown)]
	return map[string]any{
		"status": shown, "sweeps": len(status.Sweeps), "where": view.Server(status.Server), "notices": view.Notices(status), "timeline": timeline, "now": time.Now().Unix(),
	}, cmp.Or(statusErr, err)
}

func (s *Site) describe(r *http.Request) (wire.Description, error) {
	return client.Call(r.Context(), s.Client, wire.Describe, r.PathValue("sweep"))
}

func (s *Site) report(r *http.Request) (any, error) {
	d, err := s.describe(r)
	if err != nil {
		return nil, err
	}
	usages, err := client.Call(r.Context(), s.Client, wire.GetUsages, []int{d.ID})
	return view.NewReport(d, usages[d.ID]), err
}

func (s *Site) causes(r *http.Request) (any, error) {
	d, err := s.describe(r)
	if err != nil {
		return nil, err
	}
	return s.Client.Causes(r.Context(), d)
}

// from returns the sweep, and its positions from that of the task in the query on.
func (s *Site) from(r *http.Request) (d wire.Description, rest sweep.Span, err error) {
	if d, err = s.describe(r); err != nil || r.FormValue("index") == "" {
		return d, d.Rows.All()[0], err
	}
	index, err := strconv.Atoi(r.FormValue("index"))
	position, found := d.Rows.Position(index)
	if err != nil || !found {
		err = fmt.Errorf("sweep %s has no task %.20s", d.Handle(), r.FormValue("index"))
	}
	return d, sweep.Span{First: position, End: d.Rows.Count()}, err
}

// tasks returns a page of them, and the index that the next starts at, if there is one.
func (s *Site) tasks(r *http.Request) (any, error) {
	d, rest, err := s.from(r)
	request := wire.TasksRequest{Span: rest, Most: pageRows + 1}
	if name := r.FormValue("state"); err == nil && name != "" {
		request.States = make([]sweep.State, 1)
		request.States[0], err = sweep.ParseState(name)
	}
	if err != nil {
		return nil, err
	}
	page := struct {
		Fields []string    `json:"fields"`
		Tasks  []view.Task `json:"tasks"`
		Next   *int        `json:"next"`
	}{Fields: d.Spec.Fields}
	err = s.Client.Page(r.Context(), d, request, func(task client.Task) error {
		if len(page.Tasks) == pageRows {
			page.Next = &task.Index
			return nil
		}
		values, err := s.Client.Values(r.Context(), d, task)
		page.Tasks = append(page.Tasks, view.NewTask(task, d.Spec.Fields, values))
		return err
	})
	return page, err
}

// log returns a task with the end of its latest attempt's output.
func (s *Site) log(r *http.Request) (reply any, err error) {
	d, rest, err := s.from(r)
	if err != nil {
		return nil, err
	}
	err = s.Client.Page(r.Context(), d, wire.TasksRequest{Span: rest, Most: 1}, func(task client.Task) error {
		stdout, stderr, err := s.Client.OutputTail(r.Context(), task.Last, logBytes, logBytes)
		reply = map[string]any{
			"task": view.NewTask(task, nil, nil), "stdout": string(stdout), "stderr": string(stderr), "cut": max(len(stdout), len(stderr)) == logBytes,
		}
		return err
	})
	return reply, err
}

// steer cancels or retries a sweep, or the task in the query, and returns how many tasks that changed.
func (s *Site) steer(r *http.Request) (any, error) {
	ctx, selection := r.Context(), wire.Selection{Sweep: r.PathValue("sweep")}
	if text := r.FormValue("index"); text != "" {
		index, err := strconv.Atoi(text)
		if selection.Ranges = []sweep.Range{{First: index, Last: index, Step: 1}}; err != nil {
			return nil, err
		}
	}
	switch order := r.PathValue("order"); {
	case order == "cancel":
		change, err := client.Call(ctx, s.Client, wire.Cancel, selection)
		return change.Tasks, err
	case order != "retry":
		return nil, fmt.Errorf("there is no order %q", order)
	case s.options.Wake != nil:
		letGo, err := s.options.Wake(ctx)
		if err != nil {
			return nil, err
		}
		defer letGo()
	}
	change, err := client.Call(ctx, s.Client, wire.Retry, wire.RetryRequest{Selection: selection})
	return change.Tasks, err
}
