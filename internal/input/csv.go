package input

import (
	"bufio"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"scaler/internal/units"
	"scaler/queue/client"
)

// CSVOptions help to read a table.
type CSVOptions struct {
	// Wanted are the names that the command uses, which show where the header is.
	Wanted []string
	// DecimalComma says what to do with a value such as 0,5: "point", "keep", or nothing to refuse it.
	DecimalComma string
	// Separator, unless zero, is not looked for.
	Separator rune
	// Columns, unless nil, replace the names in the header. With NoHeader there is none.
	Columns  []string
	NoHeader bool
}

var decimalComma = regexp.MustCompile(`^[-+]?\d+,\d+([eE][-+]?\d+)?$`)

// CSV reads a table with a header row. It finds the separator, and passes over titles and empty rows.
func CSV(r io.Reader, options CSVOptions) (*client.RowSet, error) {
	buffered := bufio.NewReaderSize(r, maxLineBytes)
	sample, err := buffered.Peek(maxLineBytes)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	found, err := findLayout(sample, options)
	if err != nil {
		return nil, err
	}
	if options.Columns != nil {
		if len(options.Columns) < filled(found.header) || len(options.Columns) > len(found.header) {
			return nil, fmt.Errorf("--columns has %s, and line %d has %d", units.Count(len(options.Columns), "name"), found.headerLine, len(found.header))
		}
		found.header = options.Columns
	}
	if _, err := buffered.Discard(found.bodyOffset); err != nil {
		return nil, err
	}
	table := csvTable{layout: found, options: options}
	for column, name := range found.header {
		if name == "" {
			continue
		}
		if slices.Contains(table.fields, name) {
			return nil, fmt.Errorf("line %d: two columns are called %q: rename one, or name them all with --columns", found.headerLine, name)
		}
		table.fields, table.columns = append(table.fields, name), append(table.columns, column)
	}
	if table.fields == nil {
		return nil, errors.New("no column has a name")
	}
	rows := client.NewTable(table.fields)
	return finish(rows, table.read(buffered, rows))
}

type csvTable struct {
	layout
	options CSVOptions
	// The columns that have a name. A spreadsheet's margin or a data frame's index has none.
	fields  []string
	columns []int
}

func (t *csvTable) read(body io.Reader, rows *client.RowSet) error {
	reader := t.reader(body)
	reader.ReuseRecord = true
	for {
		record, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return nil
		} else if parse, ok := errors.AsType[*csv.ParseError](err); ok {
			return fmt.Errorf(`line %d: %w: put the value in quotes, and double any quote inside it`, t.headerLine+parse.StartLine, parse.Err)
		} else if err != nil {
			return err
		}
		if filled(record) == 0 {
			continue
		}
		values, err := t.values(record)
		if err == nil {
			err = rows.Add(values)
		}
		if err != nil {
			line, _ := reader.FieldPos(0)
			return fmt.Errorf("line %d: %w", t.headerLine+line, err)
		}
	}
}

func (t *csvTable) values(record []string) ([]string, error) {
	width := t.columns[len(t.columns)-1] + 1
	if len(record) < width || filled(record[width:]) > 0 {
		return nil, fmt.Errorf("it has %d values, but the header on line %d has %d (%s): a value with %q in it needs quotes, and another separator needs --separator",
			len(record), t.headerLine, width, strings.Join(t.fields, ", "), t.separator)
	}
	values := make([]string, len(t.columns))
	repeatsHeader := len(values) > 1
	for i, column := range t.columns {
		value := record[column]
		if t.separator != ',' && t.options.DecimalComma != "keep" && strings.Contains(value, ",") && decimalComma.MatchString(value) {
			if t.options.DecimalComma == "" {
				return nil, fmt.Errorf("%s may have a decimal comma: pass it as %s with --decimal-comma point, or as it is with --decimal-comma keep",
					value, strings.Replace(value, ",", ".", 1))
			}
			value = strings.Replace(value, ",", ".", 1)
		}
		values[i], repeatsHeader = value, repeatsHeader && value == t.fields[i]
	}
	if repeatsHeader {
		return nil, errors.New("it repeats the header, as when files are joined: delete it")
	}
	return values, nil
}

// filled counts the cells that are not blank.
func filled(record []string) (n int) {
	for _, cell := range record {
		if strings.TrimSpace(cell) != "" {
			n++
		}
	}
	return n
}
