package input

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"scaler/queue/client"
	"scaler/queue/sweep"
)

var (
	paramName = regexp.MustCompile(`^[\pL_][\pL\pN_.-]*$`)
	decimal   = regexp.MustCompile(`^([-+]?)(\d*)(?:\.(\d*))?$`)
)

// maxDigits keeps a range's arithmetic within an int64.
const maxDigits = 18

// Grid reads parameters, each NAME=a,b,c or NAME=FROM:TO:STEP, and returns all their combinations.
func Grid(params []string) (*client.RowSet, error) {
	var fields []string
	var axes []sweep.Axis
	for _, param := range params {
		name, values, ok := strings.Cut(param, "=")
		switch {
		case !ok || !paramName.MatchString(name):
			return nil, fmt.Errorf("%q is not NAME=a,b,c or NAME=FROM:TO:STEP", param)
		case slices.Contains(fields, name):
			return nil, fmt.Errorf("%s is given twice: list all of its values at once, as in %[1]s=a,b,c", name)
		}
		axis, err := parseAxis(values)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", param, err)
		}
		fields, axes = append(fields, name), append(axes, axis)
	}
	return client.NewGrid(fields, axes)
}

func parseAxis(text string) (sweep.Axis, error) {
	const literal = "; if it is one value, end it with a comma"
	parts := strings.Split(text, ":")
	numeric := !slices.ContainsFunc(parts, func(part string) bool {
		_, err := strconv.ParseFloat(part, 64)
		return err != nil
	})
	switch {
	case text == "":
		return sweep.Axis{}, errors.New("it has no values")
	case numeric && len(parts) == 2:
		return sweep.Axis{}, errors.New("a range is FROM:TO:STEP" + literal)
	case numeric && len(parts) == 3:
		axis, err := parseSteps(parts)
		if err != nil {
			err = fmt.Errorf("%w%s", err, literal)
		}
		return axis, err
	}
	values := strings.Split(strings.TrimSuffix(text, ","), ",")
	return sweep.Axis{Values: values, Count: len(values)}, nil
}

// parseSteps reads FROM, TO and STEP. Like seq, it prints as many decimals as FROM and STEP have.
func parseSteps(parts []string) (axis sweep.Axis, err error) {
	var matches [3][]string
	scale := 0
	for i, part := range parts {
		if matches[i] = decimal.FindStringSubmatch(part); matches[i] == nil {
			return axis, fmt.Errorf("write %s as a plain decimal", part)
		}
		scale = max(scale, len(matches[i][3]))
	}
	var numbers [3]int64
	for i, m := range matches {
		digits := "0" + m[2] + m[3] + strings.Repeat("0", scale-len(m[3]))
		if len(digits) > maxDigits+1 {
			return axis, fmt.Errorf("the numbers may have %d digits at most", maxDigits)
		}
		numbers[i], _ = strconv.ParseInt(m[1]+digits, 10, 64) // checked just above
	}
	from, to, step := numbers[0], numbers[1], numbers[2]
	if step == 0 || (to != from && (to > from) != (step > 0)) {
		return axis, errors.New("that step never leads from FROM to TO")
	}
	axis = sweep.Axis{Count: int((to-from)/step) + 1, From: from, Step: step, Decimals: max(len(matches[0][3]), len(matches[2][3]))}
	for range scale - axis.Decimals {
		axis.From, axis.Step = axis.From/10, axis.Step/10
	}
	if whole := matches[0][2]; strings.HasPrefix(whole, "0") {
		axis.Digits = len(whole)
	}
	return axis, nil
}
