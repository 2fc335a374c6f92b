package cli

import (
	"context"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"scaler/internal/server"
	"scaler/internal/shell"
	"scaler/internal/units"
	"scaler/internal/view"
	"scaler/queue/client"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

// tableRows is how many rows are aligned together, which bounds the memory that a listing takes.
const tableRows = 2000

// selected is some tasks of a sweep, and the connection to read them through.
type selected struct {
	*server.Connection
	sweep wire.Description
	spans sweep.Spans
}

// withSelection runs use on the tasks that SWEEP[:INDEXES] names.
func (a *app) withSelection(ctx context.Context, text string, use func(selected) error) error {
	selection, err := parseSelection(text)
	if err != nil {
		return err
	}
	return a.with(ctx, a.connector(), server.Intent{Purpose: server.Read}, func(c *server.Connection) error {
		s := selected{Connection: c}
		if s.sweep, err = client.Call(ctx, c.Client, wire.Describe, selection.Sweep); err != nil {
			return err
		}
		if s.spans, err = s.sweep.Rows.Select(selection.Ranges); err != nil {
			return err
		}
		if s.sweep.Tasks.Unfinished() > 0 { // else it makes no difference
			a.noteIfDown(c)
		}
		return use(s)
	})
}

func (a *app) tasksCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "tasks SWEEP[:INDEXES]", Short: "List a sweep's tasks", Example: "  scaler tasks tardis --state failed --csv",
		Args: needs(1, 1), ValidArgsFunction: a.completeSweeps,
	}
	stateNames := cmd.Flags().StringSlice("state", nil, "list only tasks in these `STATES`: blocked, queued, running, done, failed, cancelled")
	asJSON := cmd.Flags().Bool("json", false, "print a JSON object for each task, one a line")
	asCSV := cmd.Flags().Bool("csv", false, "print CSV")
	cmd.MarkFlagsMutuallyExclusive("json", "csv")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		states := make([]sweep.State, len(*stateNames))
		for i, name := range *stateNames {
			if states[i], err = sweep.ParseState(name); err != nil {
				return err
			}
		}
		format := a.taskTable
		if *asJSON {
			format = a.taskJSON
		} else if *asCSV {
			format = a.taskCSV
		}
		return a.withSelection(cmd.Context(), args[0], func(s selected) error {
			write, finish := format(s.sweep.Spec.Fields)
			defer finish()
			return s.Tasks(cmd.Context(), s.sweep, s.spans, states, func(task client.Task) error {
				values, err := s.Values(cmd.Context(), s.sweep, task)
				if err != nil {
					return err
				}
				return write(task, values)
			})
		})
	}
	return cmd
}

type taskWriter func(task client.Task, values []string) error

func (a *app) taskJSON(fields []string) (taskWriter, func()) {
	encoder := json.NewEncoder(a.console)
	encoder.SetEscapeHTML(false)
	return func(task client.Task, values []string) error {
		return encoder.Encode(view.NewTask(task, fields, values))
	}, func() {}
}

func optional[T any](value *T) string {
	if value == nil {
		return ""
	}
	return fmt.Sprint(*value)
}

func (a *app) taskCSV(fields []string) (taskWriter, func()) {
	writer := csv.NewWriter(a.console)
	write := func(cells, params []string) error {
		cells = append(cells, params...)
		for i, cell := range cells {
			cells[i] = asText(cell)
		}
		return writer.Write(cells)
	}
	// An error here comes back from the next write.
	_ = write([]string{"index", "state", "exit_code", "reason", "attempts", "pool", "node", "pilot", "runtime_s", "peak_mem_bytes"}, fields)
	return func(task client.Task, values []string) error {
		row := view.NewTask(task, nil, nil)
		return write([]string{
			strconv.Itoa(row.Index), row.State, optional(row.ExitCode), row.Reason, strconv.Itoa(row.Attempts),
			row.Pool, row.Node, row.Pilot, optional(row.Runtime), optional(row.PeakMem),
		}, values)
	}, writer.Flush
}

// asText keeps a spreadsheet from taking a cell for a formula.
func asText(cell string) string {
	if cell == "" || !strings.ContainsRune("=+-@\t\r", rune(cell[0])) {
		return cell
	}
	if _, err := strconv.ParseFloat(cell, 64); err == nil {
		return cell
	}
	return "'" + cell
}

func paramsText(fields, values []string) string {
	pairs := make([]string, len(values))
	for i, value := range values {
		pairs[i] = fields[i] + "=" + shell.Quote(value)
	}
	return strings.Join(pairs, " ")
}

func (a *app) taskTable(fields []string) (taskWriter, func()) {
	t := a.newTable("INDEX", "STATE", "ATTEMPTS", "NODE", "RUNTIME", "PARAMS", "REASON")
	rows := 0
	return func(task client.Task, values []string) error {
		runtime := ""
		if task.Last.Attempt > 0 {
			runtime = units.FormatDuration(task.Last.Runtime)
		}
		t.row(task.Index, task.State, task.Attempts, task.Last.Node, runtime, shorten(paramsText(fields, values), 60), task.Why())
		if rows++; rows%tableRows == 0 {
			return t.Flush()
		}
		return nil
	}, t.flush
}
