package input

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
)

const (
	// The header is looked for in this many lines, and judged by this many rows after it.
	headerLines = 30
	sampleRows  = 50
)

// layout is how a CSV file is laid out.
type layout struct {
	separator rune
	header    []string
	// spaced says that a space follows each separator, and is no part of the value.
	spaced     bool
	headerLine int // the header's last, if a name has a line break in it
	bodyOffset int
}

func (l layout) reader(r io.Reader) *csv.Reader {
	reader := csv.NewReader(r)
	reader.Comma, reader.FieldsPerRecord, reader.TrimLeadingSpace = l.separator, -1, l.spaced
	return reader
}

// findLayout tries each of the first lines as the header, with each separator, and keeps the most
// convincing: the one that has the names that the command uses, then the one that the rows agree with.
func findLayout(sample []byte, options CSVOptions) (best layout, err error) {
	var bestScore []int
	separators := []rune(",;\t|")
	if options.Separator != 0 {
		separators = []rune{options.Separator}
	}
	offset, number := 0, 0
	for line := range bytes.Lines(sample) {
		if number++; number > headerLines || options.NoHeader && bestScore != nil {
			break
		}
		if number == 1 {
			if err := checkLineEnds(strings.TrimSuffix(string(line), "\n")); err != nil {
				return best, err
			}
		}
		for _, separator := range separators {
			candidate := layout{separator: separator, headerLine: number, bodyOffset: offset}
			candidate.spaced = separator != '\t' && bytes.Contains(line, []byte(string(separator)+" "))
			if score := candidate.try(sample, options.Wanted, bestScore == nil); slices.Compare(score, bestScore) > 0 {
				best, bestScore = candidate, score
			}
		}
		offset += len(line)
	}
	switch {
	case bestScore == nil:
		return best, errNoRows
	case options.NoHeader:
		best.headerLine, best.bodyOffset = 0, 0
	case bestScore[0] == 0 && options.Columns == nil && !slices.ContainsFunc(best.header, isName):
		return best, fmt.Errorf("line %d holds only numbers: add a row that names the columns, or give --no-header and --columns", best.headerLine)
	}
	return best, nil
}

func isName(cell string) bool {
	_, err := strconv.ParseFloat(cell, 64)
	return cell != "" && err != nil
}

// try reads the header that starts at bodyOffset, moves that past it, and returns the layout's score.
func (l *layout) try(sample []byte, wanted []string, first bool) (score []int) {
	rest := sample[l.bodyOffset:]
	if line, _, _ := bytes.Cut(rest, []byte("\n")); len(bytes.Trim(line, " \t\r,;|\"")) == 0 {
		return nil
	}
	reader := l.reader(bytes.NewReader(rest))
	header, err := reader.Read()
	if err != nil {
		return nil
	}
	matches := 0
	for _, cell := range header {
		name := strings.Join(strings.Fields(cell), " ")
		if l.header = append(l.header, name); name != "" && slices.ContainsFunc(wanted, func(w string) bool { return strings.EqualFold(w, name) }) {
			matches++
		}
	}
	length := int(reader.InputOffset())
	above := sample[:l.bodyOffset]
	l.headerLine += bytes.Count(bytes.TrimRight(rest[:length], "\n"), []byte("\n"))
	l.bodyOffset += length
	if !first && !l.onlyTitles(above) {
		return nil
	}

	agree, rows := 0, 0
	for rows < sampleRows {
		record, err := reader.Read()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil || filled(record) > 0 {
			rows++
			if err == nil && (len(record) == len(header) || (len(record) >= filled(header) && filled(record) == filled(header))) {
				agree++
			}
		}
	}
	// A table of several columns beats one of a single column, which any text would be.
	table := 0
	if filled(header) > 1 && 2*agree >= rows {
		table = 1
	}
	return []int{matches, table, min(rows, 1) * agree * 100 / max(rows, 1)}
}

// onlyTitles reports whether the text above a header can be passed over. Rows as wide as the header
// cannot: the real header would then be among them, and this one a row of data.
func (l *layout) onlyTitles(above []byte) bool {
	reader := l.reader(bytes.NewReader(above))
	reader.LazyQuotes = true
	records, err := reader.ReadAll()
	width := filled(l.header)
	return err == nil && !slices.ContainsFunc(records, func(record []string) bool {
		return filled(record) >= max(width, 2) && !strings.HasPrefix(record[0], "#")
	})
}
