// Package input reads a sweep's rows from what users type and from the files that they save.
package input

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"scaler/queue/client"
	"scaler/queue/sweep"
)

var rangeForm = regexp.MustCompile(`^(\d{1,15})(?:-(\d{1,15})(?::(\d{1,15}))?)?$`)

// Ranges reads indexes such as 7, 1-100, 0-1000:10 or 1,5,8-9, and returns them in ascending order.
func Ranges(text string) ([]sweep.Range, error) {
	var ranges []sweep.Range
	for item := range strings.SplitSeq(text, ",") {
		m := rangeForm.FindStringSubmatch(strings.TrimSpace(item))
		if m == nil {
			return nil, fmt.Errorf("%q is not an index or a range such as 1-100 or 0-1000:10", item)
		}
		var r sweep.Range
		r.First, _ = strconv.Atoi(m[1]) // the pattern has checked all three
		r.Last, _ = strconv.Atoi(cmp.Or(m[2], m[1]))
		r.Step, _ = strconv.Atoi(cmp.Or(m[3], "1"))
		if r.Last < r.First || r.Step == 0 {
			return nil, fmt.Errorf("%q is empty: a range goes upward, in steps of at least 1", item)
		}
		r.Last -= (r.Last - r.First) % r.Step
		ranges = append(ranges, r)
	}
	slices.SortFunc(ranges, func(a, b sweep.Range) int { return cmp.Compare(a.First, b.First) })
	for i := 1; i < len(ranges); i++ {
		if ranges[i].First <= ranges[i-1].Last {
			return nil, fmt.Errorf("%s overlaps %s: name each index once", ranges[i], ranges[i-1])
		}
	}
	return ranges, nil
}

// Array reads ranges that may end in %N, the most tasks to run at once. That is zero if absent.
func Array(text string) (rows *client.RowSet, maxRunning int, err error) {
	text, limit, limited := strings.Cut(text, "%")
	if limited {
		if maxRunning, err = strconv.Atoi(limit); err != nil || maxRunning < 1 {
			return nil, 0, fmt.Errorf("%q is not a number of tasks to run at once, as in 1-1000%%20", limit)
		}
	}
	ranges, err := Ranges(text)
	if err != nil {
		return nil, 0, err
	}
	rows, err = client.NewArray(ranges)
	return rows, maxRunning, err
}
