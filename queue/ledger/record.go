// Package ledger is the queue's storage, in synced JetStream streams. LEDGER holds the records that
// state is folded from. DATA holds what is bulky or removable (launches, rows and output), and is
// always written before the record that names it. Snapshots of the state spare a start the older records.
//
// The types in this file are the on-disk format. Records hold decisions rather than their inputs, so
// that a later version's policies cannot change what an old ledger means.
package ledger

import (
	"time"

	"scaler/queue/sweep"
)

// Format is the version of the on-disk format. The second added snapshots, and subjects that say what a batch holds.
const Format = 2

// Batch is one message of the ledger: whatever was decided during the previous sync.
type Batch struct {
	Format  int       `cbor:"1,keyasint"`
	Time    time.Time `cbor:"2,keyasint"`
	Records []Record  `cbor:"3,keyasint"`
}

// Record is one change of state. One field at most is set.
type Record struct {
	Submit  *Submit    `cbor:"1,keyasint,omitempty"`
	Amend   *Amend     `cbor:"2,keyasint,omitempty"`
	Hold    *Hold      `cbor:"3,keyasint,omitempty"`
	Cancel  *Selection `cbor:"4,keyasint,omitempty"`
	Retry   *Selection `cbor:"5,keyasint,omitempty"`
	Remove  *Selection `cbor:"6,keyasint,omitempty"`
	Lease   *Lease     `cbor:"7,keyasint,omitempty"`
	Return  *Return    `cbor:"8,keyasint,omitempty"`
	Output  *Output    `cbor:"9,keyasint,omitempty"`
	Results *Results   `cbor:"10,keyasint,omitempty"`
	Pilot   *Pilot     `cbor:"11,keyasint,omitempty"`
	Pause   *PoolPause `cbor:"12,keyasint,omitempty"`
	Verdict *Verdict   `cbor:"13,keyasint,omitempty"`
	Unfit   *Unfit     `cbor:"14,keyasint,omitempty"`
	BadNode *BadNode   `cbor:"15,keyasint,omitempty"`
	Append  *Append    `cbor:"16,keyasint,omitempty"`
	Hooked  *Selection `cbor:"17,keyasint,omitempty"`
}

// Submit creates a sweep or, for one that exists, replaces its launch, definition, terms and classes, adds
// rows, and queues again the tasks that failed or were cancelled.
type Submit struct {
	Sweep int `cbor:"1,keyasint"`
	// Key groups this submission's messages in DATA, and makes a repeated request harmless.
	Key     string        `cbor:"2,keyasint"`
	Spec    sweep.Spec    `cbor:"3,keyasint"`
	Launch  uint64        `cbor:"4,keyasint"`
	Rows    sweep.Rows    `cbor:"5,keyasint,omitempty"`
	Terms   Terms         `cbor:"6,keyasint"`
	Classes sweep.Classes `cbor:"7,keyasint,omitzero"`
	After   After         `cbor:"8,keyasint,omitzero"`
	Paused  bool          `cbor:"9,keyasint,omitempty"`
}

// Append adds rows to a sweep, and changes nothing else.
type Append struct {
	Sweep int        `cbor:"1,keyasint"`
	Rows  sweep.Rows `cbor:"2,keyasint"`
}

// After names the sweeps that a sweep's tasks wait for. What follows from it is part of the format:
// a task is blocked until those that it waits for are done, and cancelled while any of them has failed
// or been cancelled.
type After struct {
	// All of these sweeps' tasks are waited for, and of Each the one with the same index.
	All  []int `cbor:"1,keyasint,omitempty"`
	Each []int `cbor:"2,keyasint,omitempty"`
	// SameNode binds a task to the pilot that ran the one it waits for in Each, which has one sweep.
	// If that pilot ends first, both run again.
	SameNode bool `cbor:"3,keyasint,omitempty"`
}

// Terms are what a sweep needs, and what it may spend on.
type Terms struct {
	Limits sweep.Limits `cbor:"1,keyasint"`
	// Accounts has the account of each pool that it may use.
	Accounts map[string]string `cbor:"2,keyasint"`
}

// Amend gives a sweep new terms.
type Amend struct {
	Sweep int   `cbor:"1,keyasint"`
	Terms Terms `cbor:"2,keyasint"`
}

// Hold stops or resumes the starting of a sweep's tasks.
type Hold struct {
	Sweep  int        `cbor:"1,keyasint"`
	Hold   sweep.Hold `cbor:"2,keyasint"`
	Reason string     `cbor:"3,keyasint,omitempty"`
}

// Selection names tasks of a sweep. Cancel applies to the unfinished ones among them, and Retry to
// the failed and cancelled ones. Remove takes the whole sweep, and Hooked says that its --on-finish has run.
type Selection struct {
	Sweep int         `cbor:"1,keyasint"`
	Tasks sweep.Spans `cbor:"2,keyasint,omitempty"`
}

// Lease hands queued tasks to a pilot.
type Lease struct {
	ID    int         `cbor:"1,keyasint"`
	Pilot string      `cbor:"2,keyasint"`
	Sweep int         `cbor:"3,keyasint"`
	Tasks sweep.Spans `cbor:"4,keyasint"`
	// Slots is how many tasks of this sweep, class and size the pilot may run at once, from all of its leases.
	Slots  int        `cbor:"5,keyasint"`
	Class  int        `cbor:"6,keyasint,omitempty"`
	Booked sweep.Size `cbor:"7,keyasint"`
}

// Return takes back tasks that a pilot never started.
type Return struct {
	Lease int   `cbor:"1,keyasint"`
	Tasks []int `cbor:"2,keyasint"`
}

// Output notes how far the output of a running attempt is stored.
type Output struct {
	Lease int    `cbor:"1,keyasint"`
	Task  int    `cbor:"2,keyasint"`
	Pack  uint64 `cbor:"3,keyasint"`
	Size  int64  `cbor:"4,keyasint"`
}

// Results ends attempts of one lease. It repeats where they ran, so that readers need no other record.
type Results struct {
	Lease   int            `cbor:"1,keyasint"`
	Sweep   int            `cbor:"2,keyasint"`
	Where   Where          `cbor:"3,keyasint"`
	Results []sweep.Result `cbor:"4,keyasint"`
}

// Where is the place that an attempt ran in.
type Where struct {
	Pilot string `cbor:"1,keyasint"`
	Pool  string `cbor:"2,keyasint"`
	Node  string `cbor:"3,keyasint"`
}

// Phase is how far a pilot has come. It only ever moves forward.
type Phase uint8

// The phases.
const (
	Pending  Phase = iota // its job is requested
	Running               // it has joined
	Draining              // it gets no more leases
	Ended                 // it holds no tasks, but its job may still hold a node
	Gone                  // the scheduler has confirmed the end of its job
)

// Joined reports whether a pilot in this phase can hold tasks.
func (p Phase) Joined() bool { return p == Running || p == Draining }

// Pilot is all that is known of a pilot. Each record replaces the one before.
type Pilot struct {
	ID    string     `cbor:"1,keyasint"`
	Pool  string     `cbor:"2,keyasint"`
	Phase Phase      `cbor:"3,keyasint"`
	Size  sweep.Size `cbor:"4,keyasint"`

	// JobName is recorded before the job is submitted. A pilot started by hand has none.
	JobName   string    `cbor:"5,keyasint,omitempty"`
	JobID     string    `cbor:"6,keyasint,omitempty"`
	Requested time.Time `cbor:"7,keyasint"`

	// Instance tells the process that joined from any other that claims the same ID.
	Instance string    `cbor:"8,keyasint,omitempty"`
	Node     string    `cbor:"9,keyasint,omitempty"`
	PID      int       `cbor:"10,keyasint,omitempty"`
	Joined   time.Time `cbor:"11,keyasint,omitzero"`
	// Life is how long after joining it stops its tasks. Zero: never.
	Life time.Duration `cbor:"12,keyasint,omitempty"`
	// Left says that it ended of its own accord, so its job should end without being cancelled.
	Left bool `cbor:"13,keyasint,omitempty"`
	// Pretends says that it shares its machine with other pilots, and stands for a node of its own.
	Pretends bool `cbor:"14,keyasint,omitempty"`

	Job `cbor:"15,keyasint,omitzero"`
	// Started is when its job began to hold a node or, for one that never joined, the earliest that it can have.
	Started time.Time `cbor:"16,keyasint,omitzero"`
}

// Job is what the scheduler was asked for.
type Job struct {
	Asked    sweep.Size    `cbor:"1,keyasint,omitzero"`
	Walltime time.Duration `cbor:"2,keyasint,omitempty"` // zero: unlimited
	Cut      Cut           `cbor:"3,keyasint,omitempty"`
	// Part says that it asks for so little of a node that what it gets shows whether nodes are shared.
	Part bool `cbor:"4,keyasint,omitempty"`
}

// Cut says why a job has less walltime than its pool allows.
type Cut uint8

// The cuts.
const (
	Uncut Cut = iota
	ToWork
	ToBudget
)

// Site is the name under which a pilot's node earns trust or blame.
func (p Pilot) Site() string {
	if p.Pretends {
		return p.Node + "/" + p.ID
	}
	return p.Node
}

// Verdict settles failures that were held back because their node might be at fault.
type Verdict struct {
	Sweep  int      `cbor:"1,keyasint"`
	Site   string   `cbor:"2,keyasint"`
	Ruling Ruling   `cbor:"3,keyasint"`
	Tasks  []Judged `cbor:"4,keyasint,omitempty"`
}

// Ruling is whose fault a failure was.
type Ruling uint8

// The rulings.
const (
	Charged Ruling = iota // the task's
	OnTrial               // to be shown by running it on another node
	Excused               // the node's
)

// Judged is a task in a verdict, with the attempt that failed and the batch that holds its result.
type Judged struct {
	_             struct{} `cbor:",toarray"`
	Task, Attempt int
	Record        uint64
	Next          sweep.State
}

// Unfit notes that a pilot's node fails a sweep's check.
type Unfit struct {
	Sweep  int    `cbor:"1,keyasint"`
	Pilot  string `cbor:"2,keyasint"`
	Reason string `cbor:"3,keyasint"`
}

// BadNode sets a node aside or, if Reason is empty, takes it back into use.
type BadNode struct {
	Site   string `cbor:"1,keyasint"`
	Pool   string `cbor:"2,keyasint"`
	Reason string `cbor:"3,keyasint,omitempty"`
}

// PoolPause stops a pool from growing, or lets it grow again if Reason is empty.
type PoolPause struct {
	Pool   string `cbor:"1,keyasint"`
	Reason string `cbor:"2,keyasint,omitempty"`
	// Broken says that its pilots failed, and that the user did not ask for the pause.
	Broken bool `cbor:"3,keyasint,omitempty"`
}

// Piece is a stretch of one attempt's output. An output pack in DATA is a list of pieces from one
// sweep. Each attempt's pieces form a chain that leads from the last pack back to the first.
type Piece struct {
	Task     int    `cbor:"1,keyasint"`
	Attempt  int    `cbor:"2,keyasint"`
	Previous uint64 `cbor:"3,keyasint,omitempty"`
	Stdout   []byte `cbor:"4,keyasint,omitempty"`
	Stderr   []byte `cbor:"5,keyasint,omitempty"`
	Value    []byte `cbor:"6,keyasint,omitempty"`
}
