// Package sweep holds the values that describe a sweep and its tasks, shared by server, pilot and
// client. Most are stored in the ledger, so a CBOR key or a constant never changes its meaning.
package sweep

import (
	"errors"
	"fmt"
	"regexp"
	"time"
	"unicode/utf8"
)

// Limits on what one sweep may hold.
const (
	MaxTasks = 100_000_000
	// MaxRowBytes stays under the 128 KiB that Linux allows one argument or variable.
	MaxRowBytes = 100 << 10
	// MaxRepeats bounds retries and reruns.
	MaxRepeats = 1000
)

// Spec is what the server knows of a sweep. What only pilots need is in its Launch.
type Spec struct {
	Name    string   `cbor:"1,keyasint,omitempty"`
	Command string   `cbor:"2,keyasint"` // for display
	Fields  []string `cbor:"3,keyasint,omitempty"`
	Digests Digests  `cbor:"4,keyasint"`
	// Array says that the user chose the indexes; otherwise they count from 0.
	Array bool `cbor:"5,keyasint,omitempty"`
	// Objects is the key of the directory that holds the large values of Python calls.
	Objects string `cbor:"6,keyasint,omitempty"`
	// Owner is the client that it is removed with, if there is one.
	Owner string `cbor:"7,keyasint,omitempty"`
}

// Digests fingerprint the parts that define a named sweep.
type Digests struct {
	Command string `cbor:"1,keyasint"`
	Dir     string `cbor:"2,keyasint"`
	Env     string `cbor:"3,keyasint"`
	Rows    string `cbor:"4,keyasint"`
}

// Limits are a sweep's needs and bounds. A resubmission or a retry may change them.
type Limits struct {
	// Needs hold for every task, and beat those that its row carries.
	Needs       Needs         `cbor:"1,keyasint"`
	Priority    int           `cbor:"2,keyasint,omitempty"` // higher goes first
	KillGrace   time.Duration `cbor:"3,keyasint,omitempty"`
	Retries     int           `cbor:"4,keyasint,omitempty"`
	Reruns      int           `cbor:"5,keyasint,omitempty"` // zero: at most once
	MaxRunning  int           `cbor:"6,keyasint,omitempty"` // zero: no limit
	MaxFailures int           `cbor:"7,keyasint,omitempty"` // zero: pause only a sweep that has never succeeded
	MaxOutput   int64         `cbor:"8,keyasint"`
	Checkpoint  Checkpoint    `cbor:"9,keyasint,omitzero"`
	// Pools and Labels narrow the pools that may run it.
	Pools  []string          `cbor:"10,keyasint,omitempty"`
	Labels map[string]string `cbor:"11,keyasint,omitempty"`
	// Hook says that something is to be run when the sweep ends.
	Hook bool `cbor:"12,keyasint,omitempty"`
}

// Checkpoint lets a task outlast a pilot.
type Checkpoint struct {
	// Signal, unless zero, is sent Ahead of the pilot's walltime, and at once on preemption.
	Signal int           `cbor:"1,keyasint,omitempty"`
	Ahead  time.Duration `cbor:"2,keyasint,omitempty"`
	// ExitCode, unless zero, is how a task asks to be continued.
	ExitCode int `cbor:"3,keyasint,omitempty"`
}

// Continues reports whether a task can be spread over several pilots.
func (c Checkpoint) Continues() bool { return c.Signal != 0 && c.ExitCode != 0 }

// DefaultLimits are the limits of a sweep that names none.
func DefaultLimits() Limits {
	return Limits{KillGrace: 10 * time.Second, Reruns: 5, MaxOutput: 1 << 30}
}

// Validate names the first limit that is out of range.
func (l Limits) Validate() error {
	switch {
	case l.Checkpoint.ExitCode > 255:
		return fmt.Errorf("--requeue-exit-code is %d: give 1 to 255", l.Checkpoint.ExitCode)
	case l.Retries < 0 || l.Retries > MaxRepeats:
		return fmt.Errorf("--retries is %d: give 0 to %d", l.Retries, MaxRepeats)
	case l.Reruns < 0 || l.Reruns > MaxRepeats:
		return fmt.Errorf("--reruns is %d: give 0 to %d", l.Reruns, MaxRepeats)
	case l.MaxRunning < 0:
		return fmt.Errorf("--max-running is %d: give 1 or more", l.MaxRunning)
	case l.MaxOutput < 1:
		return errors.New("--max-output must be at least 1B")
	}
	return nil
}

var nameForm = regexp.MustCompile(`^[\pL\pN_][\pL\pN_.+=@-]*$`) // a count here would cost every process 4 ms to compile

// ValidateName refuses a name that could be mistaken for an id, a flag or SWEEP:INDEX.
func ValidateName(name string) error {
	if !nameForm.MatchString(name) || utf8.RuneCountInString(name) > 100 || idForm.MatchString(name) {
		return fmt.Errorf("%q cannot name a sweep: use up to 100 letters, digits and _ . + = @ -, and not digits alone", name)
	}
	return nil
}

var idForm = regexp.MustCompile(`^[0-9]+$`)

// Hold says why a sweep's queued tasks are not started.
type Hold uint8

// The holds.
const (
	Released Hold = iota
	Paused        // by the user
	Failing       // by too many failures
	Stopped       // by `down`
)
