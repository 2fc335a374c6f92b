package input

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"scaler/internal/testrig/seeded"
	"scaler/queue/client"
)

// show writes rows as "fields: index=values ...", or the error.
func show(rows *client.RowSet, err error) string {
	if err != nil {
		return "error: " + err.Error()
	}
	defer rows.Close()
	var text strings.Builder
	text.WriteString(strings.Join(rows.Fields, "|") + ":")
	err = rows.Each(func(index int, values []string) error {
		fmt.Fprintf(&text, " %d=%s", index, strings.Join(values, "|"))
		return nil
	})
	if err != nil {
		return err.Error()
	}
	return text.String()
}

func expect(t *testing.T, input, got, want string) {
	t.Helper()
	if complaint, ok := strings.CutPrefix(want, "error: "); got != want && (!ok || !strings.HasPrefix(got, "error: ") || !strings.Contains(got, complaint)) {
		t.Errorf("%.80q gives %.200q, want %q", input, got, want)
	}
}

func readCSV(r io.Reader) (*client.RowSet, error) { return CSV(r, CSVOptions{Wanted: []string{"a"}}) }

func csvWith(options CSVOptions) func(io.Reader) (*client.RowSet, error) {
	return func(r io.Reader) (*client.RowSet, error) { return CSV(r, options) }
}

func TestNamedEncodings(t *testing.T) {
	for _, c := range [][3]string{
		{"windows-1252", "caf\xe9 \x80", "line: 0=café €"},
		{"Latin-1", "caf\xe9", "line: 0=café"},
		{"utf-16le", "a\x00\n\x00", "line: 0=a"},
		{"windows-1252", "\ufeffcafé", "line: 0=café"},
		{"raw", "\xff\xfe\n", "line: 0=\xff\xfe"},
		{"klingon", "a", "error: not known"},
	} {
		expect(t, c[1], show(decoded(strings.NewReader(c[1]), c[0], Lines)), c[2])
	}
}

// FuzzRows checks that whatever is accepted has as many values in each row as it has fields.
func FuzzRows(f *testing.F) {
	for _, text := range []string{"T\n\na;b\n1;\"x\"\n", `{"a":[1],"b":null}`, "x=1:9:0.5", "1-9:2,20%3", "# c\necho \\\\"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, read := range []func(io.Reader) (*client.RowSet, error){
			readCSV, csvWith(CSVOptions{Columns: []string{"a", "b"}, NoHeader: true}), JSONLines, Lines, Commands,
			func(io.Reader) (*client.RowSet, error) { return Grid([]string{text}) },
			func(io.Reader) (*client.RowSet, error) { rows, _, err := Array(text); return rows, err },
		} {
			rows, err := decoded(strings.NewReader(text), "", read)
			if err != nil {
				continue
			}
			seen := 0
			err = rows.Each(func(index int, values []string) error {
				if seen++; len(values) != len(rows.Fields) || index < 0 {
					t.Fatalf("row %d is %q, under %q", index, values, rows.Fields)
				} else if seen == 100 {
					return io.EOF
				}
				return nil
			})
			if rows.Close(); seen == 0 || err != nil && !errors.Is(err, io.EOF) {
				t.Fatalf("%d rows, %v", seen, err)
			}
		}
	})
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const table = "a|b: 0=1|x 1=2|y"
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("a\tb\r\n1\tx\r\n2\ty\r\n")
	for _, c := range []struct {
		read       func(io.Reader) (*client.RowSet, error)
		text, want string
	}{
		{readCSV, "a,b\n1,x\n2,y", table},
		{readCSV, "\ufeffa;b\r\n1;x\r\n;\r\n\r\n2;y\r\n", table},
		{readCSV, "My runs\n\na, b\n1, x\n2, y\n", table},
		{readCSV, "sep=;\na;b\n1;x\n2;y\n", table},
		{readCSV, ",a,b\n0,1,x\n1,2,y\n", table},
		{readCSV, utf16, table},
		{readCSV, "a,b\r1,x\r2,y\r", table},
		{readCSV, "a;b\n0,5;x\n", "error: --decimal-comma"},
		{readCSV, "a,b\n1,x\n2,y,z\n", "error: line 3: it has 3 values"},
		{readCSV, "a,a\n1,2\n", "error: --columns"},
		{readCSV, "1,2\n3,4\n", "error: --no-header"},
		{readCSV, "a,b\n", "error: no rows"},
		{JSONLines, "{\"a\":1,\"b\":\"x\"}\r\n\n{\"b\":\"y\",\"a\":2}", table},
		{JSONLines, `{"a":12345678901234567890.10,"b":null}`, "a|b: 0=12345678901234567890.10|"},
		{JSONLines, "{\"a\":1}\n{\"b\":1}", "error: line 2: its keys are b"},
		{JSONLines, "[1]", "error: one JSON object"},
		{Lines, " a \r\n\n007\n", "line: 0= a  1=007"},
		{Lines, "a\ncaf\xe9\n", "error: line 2 is not UTF-8"},
		{JSONLines, "{\"a\":\"caf\xe9\"}", "error: --encoding"},
		{csvWith(CSVOptions{Columns: []string{"a", "b"}}), "v,v\n1,x\n2,y\n", table},
		{csvWith(CSVOptions{Columns: []string{"a", "b"}, NoHeader: true}), "1;x\n2;y\n", table},
		{csvWith(CSVOptions{Columns: []string{"a"}}), "v,v\n1,x\n", "error: --columns has 1 name"},
		{csvWith(CSVOptions{Separator: ' '}), "a b\n1 x\n2 y\n", table},
		{Lines, "a\x00b", "error: NUL"},
		{Lines, strings.Repeat("x", 200<<10), "error: 100K at most"},
		{Commands, "#!/bin/sh\necho a\n", "command: 0=echo a"},
		{Commands, "echo \\\n a\n", "error: join the two"},
	} {
		expect(t, c.text, show(decoded(strings.NewReader(c.text), "", c.read)), c.want)
	}
}

func TestGrids(t *testing.T) {
	for params, want := range map[string]string{
		"":                          ": 0=",
		"x=0.1:0.3:0.1":             "x: 0=0.1 1=0.2 2=0.3",
		"x=1:-1:-1":                 "x: 0=1 1=0 2=-1",
		"x=08:10:1":                 "x: 0=08 1=09 2=10",
		"x=1:2:3,":                  "x: 0=1:2:3",
		"x=1,2 y=a,b":               "x|y: 0=1|a 1=1|b 2=2|a 3=2|b",
		"x=1:10":                    "error: FROM:TO:STEP",
		"x=1:10:-1":                 "error: never leads",
		"x=1 x=2":                   "error: given twice",
		"x=1:99999:1 y=1:9999999:1": "error: tasks at most",
	} {
		expect(t, params, show(Grid(strings.Fields(params))), want)
	}
}

func TestAnyTableReadsBack(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		fields := []string{"a", "b", "c", "d"}[:seeded.Int(t, 2, 4)]
		var file strings.Builder
		file.WriteString(seeded.Pick(t, "", "\n", "A title\n"))
		writer := csv.NewWriter(&file)
		writer.Comma, writer.UseCRLF = seeded.Pick(t, ',', ';', '\t', '|'), seeded.Pick(t, false, true)
		records, want := [][]string{fields}, strings.Join(fields, "|")+":"
		for i := range seeded.Int(t, 1, 6) {
			record := []string{"row"}
			for range fields[1:] {
				record = append(record, seeded.Text(t))
			}
			records, want = append(records, record), fmt.Sprintf("%s %d=%s", want, i, strings.Join(record, "|"))
		}
		if err := writer.WriteAll(records); err != nil {
			t.Fatal(err)
		}
		if got := show(CSV(strings.NewReader(file.String()), CSVOptions{Wanted: fields[:seeded.Int(t, 0, 2)], DecimalComma: "keep"})); got != want {
			t.Fatalf("%q gives\n%q, want\n%q", file.String(), got, want)
		}
	})
}

func TestAnyArrayHasItsIndexes(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		var items []string
		var want, got []int
		for next, n := 0, seeded.Int(t, 1, 4); n > 0; n-- {
			first, step := next+seeded.Int(t, 0, 5), seeded.Int(t, 1, 4)
			last := first + seeded.Int(t, 0, 12)
			items, next = append(items, fmt.Sprintf("%d-%d:%d", first, last, step)), last+1
			for i := first; i <= last; i += step {
				want = append(want, i)
			}
		}
		rows, _, err := Array(strings.Join(rapid.Permutation(items).Draw(t, "items"), ","))
		if err == nil {
			err = rows.Each(func(index int, _ []string) error { got = append(got, index); return nil })
		}
		if err != nil || !slices.Equal(got, want) {
			t.Fatalf("got %v, %v; want %v", got, err, want)
		}
	})
}
