package cli

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"scaler/internal/input"
	"scaler/queue/client"
)

// rowFlags say where a sweep's rows come from.
type rowFlags struct {
	array, csv, jsonl, lines, commands string
	params                             []string
	encoding, separator                string
	table                              input.CSVOptions
}

func (f *rowFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.array, "array", "", "a task for each index {i} in `RANGES`: 1-1000, 0-1000:10, 1,5,8-9 or 1-1000%20")
	flags.StringArrayVar(&f.params, "param", nil, "a task for each value of {NAME} in `NAME=a,b,c` or NAME=FROM:TO:STEP; repeat for a grid")
	flags.StringVar(&f.csv, "csv", "", "a task for each row of a CSV `FILE`, with a {NAME} for each column (- is stdin)")
	flags.StringVar(&f.jsonl, "jsonl", "", "a task for each object in a JSON Lines `FILE`, with a {NAME} for each key")
	flags.StringVar(&f.lines, "lines", "", "a task for each line {} of a `FILE`")
	flags.StringVar(&f.commands, "commands", "", "run each line of a `FILE` in sh")
	flags.StringVar(&f.encoding, "encoding", "", "read the file in this `ENCODING`, such as windows-1252, or raw for any bytes (default: UTF-8, or as its byte order mark says)")
	flags.StringVar(&f.separator, "separator", "", "the `CHARACTER` between a CSV file's values, or tab (default: whichever of , ; | and tab it uses)")
	flags.StringSliceVar(&f.table.Columns, "columns", nil, "give a CSV file's columns these `NAMES`, in place of its header's")
	flags.BoolVar(&f.table.NoHeader, "no-header", false, "take a CSV file's first row for a task too; needs --columns")
	flags.StringVar(&f.table.DecimalComma, "decimal-comma", "", "turn the comma of a CSV value such as 0,5 into a point, or keep it: `point|keep`")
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
	if err := f.checkTable(flags); err != nil {
		return nil, 0, err
	}
	f.table.Wanted = wanted
	source := strings.Join(given, "")
	switch source {
	case "--array":
		rows, maxRunning, err = input.Array(f.array)
	case "--csv":
		rows, err = input.File(f.csv, f.encoding, func(r io.Reader) (*client.RowSet, error) {
			return input.CSV(r, f.table)
		})
	case "--jsonl":
		rows, err = input.File(f.jsonl, f.encoding, input.JSONLines)
	case "--lines":
		rows, err = input.File(f.lines, f.encoding, input.Lines)
	case "--commands":
		rows, err = input.File(f.commands, f.encoding, input.Commands)
	default:
		rows, err = input.Grid(f.params)
	}
	if err != nil {
		return nil, 0, fmt.Errorf("%s: %w", source, err)
	}
	return rows, maxRunning, nil
}

func (f *rowFlags) checkTable(flags *pflag.FlagSet) error {
	separator := []rune(strings.NewReplacer("tab", "\t", `\t`, "\t").Replace(f.separator))
	switch {
	case !slices.Contains([]string{"", "point", "keep"}, f.table.DecimalComma):
		return errors.New("--decimal-comma must be point or keep")
	case !flags.Changed("csv") && (f.separator != "" || f.table.Columns != nil || f.table.NoHeader):
		return errors.New("--separator, --columns and --no-header are for --csv")
	case f.table.NoHeader && f.table.Columns == nil:
		return errors.New("--no-header needs --columns, to name them")
	case len(separator) > 1 || strings.ContainsAny(f.separator, "\"\r\n"):
		return fmt.Errorf("--separator %q: give one character other than a quote, or tab", f.separator)
	case len(separator) == 1:
		f.table.Separator = separator[0]
	}
	return nil
}
