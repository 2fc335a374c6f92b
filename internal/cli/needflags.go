package cli

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"scaler/configs"
	"scaler/internal/template"
	"scaler/internal/units"
	"scaler/queue/sweep"
)

// need is one thing that a task can ask for.
type need struct {
	flag, usage string
	set         func(n *sweep.Needs, text string) error
}

var taskNeeds = []need{
	{"cpus", "give each task `N` cores of its own (default 1)", func(n *sweep.Needs, text string) error {
		return countValue(&n.Size.CPUs, 1).Set(strings.TrimSuffix(text, ".0")) // as a table with empty cells is often saved
	}},
	{"mem", "book this `SIZE` of memory for each task, and hold it to that (default: book what tasks are seen to use)", func(n *sweep.Needs, text string) error {
		return sizeValue(&n.Size.Mem).Set(text)
	}},
	{"mem-limit", "hold each task to this `SIZE` of memory, without booking it", func(n *sweep.Needs, text string) error {
		return sizeValue(&n.MemLimit).Set(text)
	}},
	{"gpus", "give each task `N` GPUs, or a share of one such as 0.5", func(n *sweep.Needs, text string) error {
		amount, err := strconv.ParseFloat(text, 64)
		if whole := amount == math.Trunc(amount) && amount >= 0 && amount <= 1000; err != nil || !whole && !(amount >= 0.001 && amount < 1) {
			return fmt.Errorf("%q is neither a whole number of GPUs nor a share of one, such as 0.5", text)
		}
		n.Size.GPUs = int(amount*sweep.WholeGPU + 1e-6) // down, so that six tasks of 0.1667 fit
		return nil
	}},
	{"time", "stop a task after this `TIME`, and start it only on a pilot with that much left", func(n *sweep.Needs, text string) (err error) {
		if n.Time, err = units.ParseDuration(text); err == nil && n.Time == 0 {
			err = errors.New("it must be more than zero; leave it out for no limit")
		}
		return err
	}},
}

func resourceNeed(name string) need {
	return need{flag: "resource " + name, set: func(n *sweep.Needs, text string) error {
		amount, err := strconv.Atoi(text)
		if err != nil || amount < 0 || amount > configs.MaxResource {
			return fmt.Errorf("%q is not a whole number from 0 to %d", text, configs.MaxResource)
		} else if amount > 0 {
			*n = n.Or(sweep.Needs{Size: sweep.Size{Resources: map[string]int{name: amount}}})
		}
		return nil
	}}
}

// needFlags say what a task needs. Each may be taken from its row, as in --mem {mem}.
type needFlags struct {
	flags     *pflag.FlagSet
	resources []string
}

func newNeedFlags(flags *pflag.FlagSet) *needFlags {
	f := &needFlags{flags: flags}
	for _, n := range taskNeeds {
		flags.String(n.flag, "", n.usage)
	}
	flags.StringArrayVar(&f.resources, "resource", nil, "book `NAME=N` of a resource that the configuration counts, such as a licence")
	return f
}

func (f *needFlags) texts() []string {
	texts := slices.Clone(f.resources)
	for _, n := range taskNeeds {
		texts = append(texts, f.flags.Lookup(n.flag).Value.String())
	}
	return texts
}

// rowNeed is a need that is filled in from each row.
type rowNeed struct {
	need
	pattern sweep.Template
}

// compile returns what all tasks need and, if some flag names a field of the scope, how to read the rest from a row.
func (f *needFlags) compile(scope *template.Scope) (common sweep.Needs, ofRow func(int, []string) (sweep.Needs, error), err error) {
	var perRow []rowNeed
	take := func(n need, text string) error {
		if scope != nil && strings.Contains(text, "{") {
			pattern, err := scope.Text(text)
			if err == nil && len(pattern) == 1 {
				err = fmt.Errorf("the rows have no parameter %s", text)
			}
			perRow = append(perRow, rowNeed{n, pattern})
			return n.blame(err)
		}
		return n.blame(n.set(&common, text))
	}
	resources, err := parsePairs("--resource", f.resources)
	for _, name := range slices.Sorted(maps.Keys(resources)) {
		err = errors.Join(err, take(resourceNeed(name), resources[name]))
	}
	for _, n := range taskNeeds {
		if flag := f.flags.Lookup(n.flag); flag.Changed {
			err = errors.Join(err, take(n, flag.Value.String()))
		}
	}
	if perRow == nil {
		return common, nil, err
	}
	return common, func(index int, values []string) (needs sweep.Needs, err error) {
		for _, n := range perRow {
			text, _ := n.pattern.Expand(index, values)                    // only arithmetic in a script can fail
			if text = strings.TrimSpace(text); text != "" && err == nil { // an empty cell asks for nothing
				err = n.blame(n.set(&needs, text))
			}
		}
		return needs, err
	}, err
}

func (n need) blame(err error) error {
	if err != nil {
		return fmt.Errorf("--%s: %w", n.flag, err)
	}
	return nil
}
