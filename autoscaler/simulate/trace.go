package simulate

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"scaler/internal/input"
	"scaler/queue/sweep"
)

const (
	// MaxTasks is how many a replay can have.
	MaxTasks = 2_000_000
	// maxValue is ten years of seconds, and more than any cores or megabytes.
	maxValue = 3.2e8
)

// ReadTrace reads a table with runtime_s and, if it likes, submit_s, cores and mem_mb.
func ReadTrace(r io.Reader) (tasks []Task, err error) {
	err = readNumbers(r, []string{"runtime_s", "submit_s", "cores", "mem_mb"}, func(row []float64) {
		size := sweep.Size{CPUs: max(1, int(row[2])), Mem: int64(row[3]) << 20}
		tasks = append(tasks, Task{Runtime: seconds(row[0]), Submit: seconds(row[1]), Size: size})
	})
	return tasks, err
}

// ReadWaits reads a table with wait_s.
func ReadWaits(r io.Reader) (waits []time.Duration, err error) {
	err = readNumbers(r, []string{"wait_s"}, func(row []float64) { waits = append(waits, seconds(row[0])) })
	return waits, err
}

func seconds(n float64) time.Duration { return time.Duration(n * float64(time.Second)) }

// readNumbers visits the named columns of each row. The first must be there, and the others default to zero.
func readNumbers(r io.Reader, names []string, visit func([]float64)) error {
	rows, err := input.CSV(r, input.CSVOptions{Wanted: names[:1], DecimalComma: "point"})
	if err != nil {
		return err
	}
	defer rows.Close()
	columns := make([]int, len(names))
	for i, name := range names {
		columns[i] = slices.IndexFunc(rows.Fields, func(field string) bool { return strings.EqualFold(field, name) })
	}
	if columns[0] < 0 {
		return fmt.Errorf("it needs a column %s, and has %s", names[0], strings.Join(rows.Fields, ", "))
	} else if rows.Count() > MaxTasks {
		return fmt.Errorf("it has %d rows, and the limit is %d: replay a part", rows.Count(), MaxTasks)
	}
	numbers := make([]float64, len(names))
	return rows.Each(func(index int, values []string) (err error) {
		for i, column := range columns {
			if column < 0 {
				continue
			}
			text := strings.TrimSpace(values[column])
			if i > 0 {
				text = cmp.Or(text, "0")
			}
			numbers[i], err = strconv.ParseFloat(text, 64)
			if inRange := numbers[i] >= 0 && numbers[i] <= maxValue; err != nil || !inRange {
				return fmt.Errorf("row %d: %s is %q, and must be a number from 0 to %.0f", index+1, names[i], values[column], maxValue)
			} else if isCount := !strings.HasSuffix(names[i], "_s"); isCount && strings.Contains(strings.TrimSuffix(text, ".0"), ".") {
				return fmt.Errorf("row %d: %s is %q: give a whole number, with no separator of thousands", index+1, names[i], values[column])
			}
		}
		visit(numbers)
		return nil
	})
}
