package client

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"scaler/queue/sweep"
	"scaler/queue/wire"
)

// mostExamined bounds the time that grouping takes, however many tasks have failed.
const mostExamined = 2000

// Cause is failures that look alike.
type Cause struct {
	// Reason and Stderr, which is a last line, are those of the first of them, the task with Index.
	Reason string `json:"reason"`
	Stderr string `json:"stderr"`
	Index  int    `json:"index"`
	Tasks  int    `json:"tasks"`
}

var digits = regexp.MustCompile(`[0-9]+(\.[0-9]+)?`)

// Causes groups a sweep's first failures by their reason and their last line of stderr, numbers aside. The commonest come first.
func (c *Client) Causes(ctx context.Context, d wire.Description) (causes []Cause, err error) {
	type likeness struct {
		exit int
		text string
	}
	known := map[likeness]int{}
	err = c.Page(ctx, d, wire.TasksRequest{Span: d.Rows.All()[0], States: []sweep.State{sweep.Failed}, Most: mostExamined}, func(task Task) error {
		lines, err := c.StderrTail(ctx, task.Last, 1)
		cause := Cause{Reason: task.Why(), Stderr: strings.Join(lines, ""), Index: task.Index}
		key := likeness{task.Last.Exit, digits.ReplaceAllString(cause.Reason+"\n"+cause.Stderr, "")}
		if _, seen := known[key]; !seen {
			known[key], causes = len(causes), append(causes, cause)
		}
		causes[known[key]].Tasks++
		return err
	})
	slices.SortStableFunc(causes, func(a, b Cause) int { return b.Tasks - a.Tasks })
	return causes, err
}
