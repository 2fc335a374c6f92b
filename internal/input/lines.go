package input

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"

	"scaler/internal/units"
	"scaler/queue/client"
	"scaler/queue/sweep"
)

// maxLineBytes leaves room for the quoting of a row that is itself within bounds.
const maxLineBytes = 8 * sweep.MaxRowBytes

var errNoRows = errors.New("it has no rows")

// eachLine visits the lines that are not blank.
func eachLine(r io.Reader, visit func(line string) error) error {
	scanner := bufio.NewScanner(r)
	scanner.Buffer(make([]byte, 64<<10), maxLineBytes)
	number := 1
	for ; scanner.Scan(); number++ {
		line := scanner.Text()
		if strings.TrimSpace(line) == "" {
			continue
		}
		err := checkLineEnds(line)
		if err == nil {
			err = visit(line)
		}
		if err != nil {
			return fmt.Errorf("line %d: %w", number, err)
		}
	}
	if errors.Is(scanner.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("line %d: a row may hold %s at most", number, units.FormatSize(sweep.MaxRowBytes))
	}
	return scanner.Err()
}

func checkLineEnds(line string) error {
	if strings.Contains(strings.TrimRight(line, "\r"), "\r") {
		return errors.New("some of its lines end in a bare carriage return: save it with Unix or Windows line endings")
	}
	return nil
}

// finish completes a table, or closes it if reading has failed.
func finish(rows *client.RowSet, err error) (*client.RowSet, error) {
	if rows == nil {
		return nil, cmp.Or(err, errNoRows)
	}
	if err = cmp.Or(err, rows.Flush()); err == nil && rows.Count() == 0 {
		err = errNoRows
	}
	if err != nil {
		rows.Close()
		return nil, err
	}
	return rows, nil
}

// Lines reads a row from each line, in the field "line".
func Lines(r io.Reader) (*client.RowSet, error) {
	rows := client.NewTable([]string{"line"})
	return finish(rows, eachLine(r, func(line string) error { return rows.Add([]string{line}) }))
}

// Commands reads a line of shell from each line that is not a comment, in the field "command".
func Commands(r io.Reader) (*client.RowSet, error) {
	rows := client.NewTable([]string{"command"})
	return finish(rows, eachLine(r, func(line string) error {
		switch backslashes := len(line) - len(strings.TrimRight(line, `\`)); {
		case strings.HasPrefix(strings.TrimSpace(line), "#"):
			return nil
		case backslashes%2 == 1:
			return errors.New("it goes on in the next line, but each line is a task of its own: join the two")
		}
		return rows.Add([]string{line})
	}))
}
