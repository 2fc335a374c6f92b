package cli

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/pflag"

	"scaler/internal/input"
	"scaler/queue/client"
)

// rowFlags say where a sweep's rows come from.
type rowFlags struct {
	array, csv, jsonl, lines, commands string
	params                             []string
	decimalComma                       string
}

func (f *rowFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.array, "array", "", "a task for each index {i} in `RANGES`: 1-1000, 0-1000:10, 1,5,8-9 or 1-1000%20")
	flags.StringArrayVar(&f.params, "param", nil, "a task for each value of {NAME} in `NAME=a,b,c` or NAME=FROM:TO:STEP; repeat for a grid")
	flags.StringVar(&f.csv, "csv", "", "a task for each row of a CSV `FILE`, with a {NAME} for each column (- is stdin)")
	flags.StringVar(&f.jsonl, "jsonl", "", "a task for each object in a JSON Lines `FILE`, with a {NAME} for each key")
	flags.StringVar(&f.lines, "lines", "", "a task for each line {} of a `FILE`")
	flags.StringVar(&f.commands, "commands", "", "run each line of a `FILE` in sh")
	flags.StringVar(&f.decimalComma, "decimal-comma", "", "turn the comma of a CSV value such as 0,5 into a point, or keep it: `point|keep`")
}

// read returns the rows, and the limit on running tasks that --array may carry. Wanted are the names
// that the command uses.
func (f *rowFlags) read(flags *pflag.FlagSet, wanted []string) (rows *client.RowSet, maxRunning int, err error) {
	var given []string
	for _, name := range []string{"array", "param", "csv", "jsonl", "lines", "commands"} {
		if flags.Changed(name) {
			given = append(given, "--"+name)
		}
	}
	if len(given) > 1 {
		return nil, 0, fmt.Errorf("%s cannot be combined: rows have one source; for a grid, repeat --param", strings.Join(given, " and "))
	}
	if f.decimalComma != "" && f.decimalComma != "point" && f.decimalComma != "keep" {
		return nil, 0, errors.New("--decimal-comma must be point or keep")
	}
	source := strings.Join(given, "")
	switch source {
	case "--array":
		rows, maxRunning, err = input.Array(f.array)
	case "--csv":
		rows, err = input.File(f.csv, func(r io.Reader) (*client.RowSet, error) {
			return input.CSV(r, input.CSVOptions{Wanted: wanted, DecimalComma: f.decimalComma})
		})
	case "--jsonl":
		rows, err = input.File(f.jsonl, input.JSONLines)
	case "--lines":
		rows, err = input.File(f.lines, input.Lines)
	case "--commands":
		rows, err = input.File(f.commands, input.Commands)
	default:
		rows, err = input.Grid(f.params)
	}
	if err != nil {
		return nil, 0, fmt.Errorf("%s: %w", source, err)
	}
	return rows, maxRunning, nil
}
