package wire

import (
	"strings"
	"time"

	"scaler/queue/sweep"
)

// What pilots ask of the server. A refusal of either means that the pilot has been given up.
const (
	Join       Method[JoinRequest, JoinReply] = "pilot.join"
	SendReport Method[*Report, None]          = "pilot.report"
)

// Session names one connection of a pilot. Each has a work queue of its own, so that nothing left
// over from an earlier connection or server can acknowledge a newer message.
type Session string

const workPrefix = "WORK_"

// SessionOf returns the session whose Name this is.
func SessionOf(name string) Session { return Session(strings.TrimPrefix(name, workPrefix)) }

// Consumer is the name of each work queue's pull consumer.
const Consumer = "pilot"

// Name is the name of the session's connection, of its work queue, and of that queue's subject.
func (s Session) Name() string { return workPrefix + string(s) }

// ProbeSubject is where the server asks a silent pilot to prove that it lives by joining again.
func (s Session) ProbeSubject() string { return "probe." + string(s) }

// CallSubject is where the server asks whether a pilot is there. Any reply will do.
func (s Session) CallSubject() string { return "call." + string(s) }

// JoinRequest opens a session.
type JoinRequest struct {
	Pilot    string // empty for one started by hand
	Instance string
	Session  Session
	Node     string
	PID      int
	Size     sweep.Size
	Pretends bool
	Life     time.Duration // until it must stop its tasks; zero for never
	Boot     time.Duration // since its job began
	// Held lists the leases that the pilot has already, which are renewed rather than sent again.
	Held []int
}

// JoinReply accepts a pilot.
type JoinReply struct {
	Pilot       string
	AckDeadline time.Duration
}

// Order is one message of a work queue. Exactly one field is set.
type Order struct {
	Lease *Lease `cbor:",omitempty"`
	Renew int    `cbor:",omitempty"` // this message now stands for that lease
	Kill  *Kill  `cbor:",omitempty"`
	Drain bool   `cbor:",omitempty"` // finish what runs, then leave
	Stop  bool   `cbor:",omitempty"` // interrupt what runs, then leave
}

// Lease is a batch of tasks for a pilot.
type Lease struct {
	ID, Sweep int
	Launch    uint64
	// Limits has the needs of these very tasks.
	Limits sweep.Limits
	// Leases of the same sweep, Class and Booked size share Slots.
	Class  int
	Booked sweep.Size
	Slots  int
	// Patience is how long a task may wait on the pilot. Without that, one slow task among quick
	// ones would strand a whole lease while other pilots idle.
	Patience time.Duration
	Tasks    []Task
}

// Task is one attempt to make.
type Task struct {
	_                        struct{} `cbor:",toarray"`
	Position, Index, Attempt int
	Values                   []string
	// Ran is how long the attempts that this one continues have run.
	Ran time.Duration
}

// Kill stops tasks. Those that the pilot is not running, it hands back.
type Kill struct {
	Lease  int
	Tasks  []int
	Ending sweep.Ending
	Reason string
}

// Report is what happened on a pilot. Its reply comes once all of it is on disk. Reports also make
// up a pilot's spool file, which a later version must be able to read.
type Report struct {
	Pilot    string         `cbor:"1,keyasint"`
	Leases   []*LeaseReport `cbor:"2,keyasint,omitempty"`
	Draining bool           `cbor:"3,keyasint,omitempty"` // it wants no more leases
	Leaving  bool           `cbor:"4,keyasint,omitempty"` // it has reported every task that it started
	Crowded  bool           `cbor:"5,keyasint,omitempty"` // it is too short of memory to start a task
}

// LeaseReport is the part of a report that concerns one lease.
type LeaseReport struct {
	Lease    int            `cbor:"1,keyasint"`
	Output   []Chunk        `cbor:"2,keyasint,omitempty"`
	Results  []sweep.Result `cbor:"3,keyasint,omitempty"`
	Returned []int          `cbor:"4,keyasint,omitempty"`
	// Unfit says how the node failed the sweep's check, if it did.
	Unfit string `cbor:"5,keyasint,omitempty"`
}

// Chunk is output of a task. Offset counts what came before it, on both streams together.
type Chunk struct {
	Task   int    `cbor:"1,keyasint"`
	Offset int64  `cbor:"2,keyasint,omitempty"`
	Stdout []byte `cbor:"3,keyasint,omitempty"`
	Stderr []byte `cbor:"4,keyasint,omitempty"`
}
