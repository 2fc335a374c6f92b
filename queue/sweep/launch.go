package sweep

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"scaler/internal/shell"
)

// Launch is what a pilot needs to start a sweep's tasks. It can hold secrets, so it is stored apart
// from the ledger, never displayed, and overwritten when the sweep is removed.
type Launch struct {
	Args []Template `cbor:"1,keyasint"`
	Dir  string     `cbor:"2,keyasint"`
	// Env comes from --env and beats Inherited, the submitter's environment.
	Env       []string `cbor:"3,keyasint,omitempty"`
	Inherited []string `cbor:"4,keyasint,omitempty"`
	// Variables names the environment variable that carries each field of a row.
	Variables []string `cbor:"5,keyasint,omitempty"`
	// Stdout and Stderr name files that take the output in place of the queue.
	Stdout Template `cbor:"6,keyasint,omitempty"`
	Stderr Template `cbor:"7,keyasint,omitempty"`
	// Host is where it was submitted. Some inherited variables mean nothing anywhere else.
	Host string `cbor:"8,keyasint,omitempty"`
	// Require is a line of shell that must succeed on a node before it runs any of the tasks.
	Require string `cbor:"9,keyasint,omitempty"`
	// Threads is the thread count for numerical libraries. Zero: the task's cores.
	Threads int  `cbor:"10,keyasint,omitempty"`
	NoPin   bool `cbor:"11,keyasint,omitempty"`
	// Python, unless nil, says that Args start a worker, and that each row ends in a call for it.
	Python *Python `cbor:"12,keyasint,omitempty"`
	// OnFinish is a line of shell for the server to run when the sweep ends.
	OnFinish string `cbor:"13,keyasint,omitempty"`
}

// Python is what a worker needs besides its calls.
type Python struct {
	Greeting []byte `cbor:"1,keyasint"`
	// MaxCalls is after how many a worker is replaced. Zero: never.
	MaxCalls int `cbor:"2,keyasint,omitempty"`
}

// CallValues is how many values at the end of a row are the call: its function, and its arguments.
const CallValues = 2

// UnsetThreads is the Threads that leaves libraries to choose for themselves.
const UnsetThreads = -1

// Template is a string with places for a task's values.
type Template []Part

// Part is literal Text, or the value of a Field.
type Part struct {
	Form  Form   `cbor:"1,keyasint,omitempty"`
	Text  string `cbor:"2,keyasint,omitempty"`
	Field int    `cbor:"3,keyasint,omitempty"`
}

// IndexField is the Field that stands for the task's index.
const IndexField = -1

// Form is how a Part is written out.
type Form uint8

// The forms.
const (
	Literal Form = iota
	Plain
	Quoted  // as one word for a POSIX shell
	Integer // refused unless it is one: shells evaluate whatever reaches their arithmetic
)

var integerForm = regexp.MustCompile(`^[-+]?[0-9]+$`)

// Expand fills the template in for one task.
func (t Template) Expand(index int, values []string) (string, error) {
	if len(t) == 1 && t[0].Form == Literal {
		return t[0].Text, nil
	}
	var text strings.Builder
	for _, part := range t {
		value := part.Text
		switch {
		case part.Form == Literal:
		case part.Field == IndexField:
			value = strconv.Itoa(index)
		default:
			value = values[part.Field]
		}
		if part.Form == Integer && !integerForm.MatchString(value) {
			return "", fmt.Errorf("the value %.40q is used in shell arithmetic but is not a whole number", value)
		}
		if part.Form == Quoted {
			value = shell.Quote(value)
		}
		text.WriteString(value)
	}
	return text.String(), nil
}

// Argv returns one task's command line.
func (l *Launch) Argv(index int, values []string) ([]string, error) {
	argv := make([]string, len(l.Args))
	for i, arg := range l.Args {
		var err error
		if argv[i], err = arg.Expand(index, values); err != nil {
			return nil, err
		}
	}
	return argv, nil
}

// Uses reports whether the template has a place for the field.
func (t Template) Uses(field int) bool {
	return slices.ContainsFunc(t, func(part Part) bool { return part.Form != Literal && part.Field == field })
}
