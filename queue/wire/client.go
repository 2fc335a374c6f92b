package wire

import (
	"cmp"
	"math"
	"strconv"
	"time"

	"scaler/internal/units"
	"scaler/queue/ledger"
	"scaler/queue/sweep"
)

// What clients ask of the server. A sweep is named by a string that is its id or its name.
const (
	Upload    Method[UploadRequest, uint64]      = "sweep.upload"
	Submit    Method[SubmitRequest, SubmitReply] = "sweep.submit"
	Describe  Method[string, Description]        = "sweep.describe"
	Watch     Method[int, Progress]              = "sweep.watch"
	ListTasks Method[TasksRequest, TasksReply]   = "sweep.tasks"
	Cancel    Method[Selection, Change]          = "sweep.cancel"
	Retry     Method[RetryRequest, Change]       = "sweep.retry"
	Pause     Method[PauseRequest, Sweep]        = "sweep.pause"
	Remove    Method[RemoveRequest, None]        = "sweep.remove"
	Peek      Method[int, Progress]              = "sweep.peek"
	Append    Method[AppendRequest, None]        = "sweep.append"
	// Own shows that an owner lives, and is answered with the ledger's last batch. Disown removes what is its.
	Own       Method[string, uint64]     = "owner.own"
	Disown    Method[string, None]       = "owner.disown"
	PausePool Method[PauseRequest, None] = "pool.pause"
	// GetUsages takes the ids of sweeps.
	GetUsages Method[[]int, map[int]sweep.Usage] = "sweep.usages"
	GetStatus Method[None, Status]               = "queue.status"
)

// ClientName names the connections of clients.
const ClientName = "client"

// UploadRequest stores an encoded sweep.Pack ahead of the submission with the same key. The reply is
// its sequence. Packs that no submission claims are deleted.
type UploadRequest struct {
	Key  string
	Pack []byte
}

// SubmitRequest creates a sweep, or resumes the one with the same name.
type SubmitRequest struct {
	Key    string
	Spec   sweep.Spec
	Limits sweep.Limits
	Launch []byte // an encoded sweep.Launch
	Paused bool
	// Rows are added to the sweep, which must have Existing rows so far.
	Rows     sweep.Rows
	Existing int
	Extend   bool
	// Redefine keeps what is done although the command, directory or environment has changed.
	Redefine bool
	// Classes cover the existing rows too.
	Classes sweep.Classes
	After   After
}

// AppendRequest adds packs, each with its segment, to an owner's sweep that has Existing rows.
type AppendRequest struct {
	Sweep, Existing int
	Rows            []sweep.Segment
	Packs           [][]byte
}

// After names the sweeps to wait for: as a whole, or task by task.
type After struct {
	All, Each []string
	SameNode  bool
}

// SubmitReply describes the sweep as of the ledger batch Seq.
type SubmitReply struct {
	Description
	Resumed bool
}

// Sweep is a sweep's status.
type Sweep struct {
	ID         int
	Spec       sweep.Spec
	Limits     sweep.Limits
	Tasks      sweep.Counts
	Hold       sweep.Hold
	HoldReason string
	// Waiting says what holds tasks up, if that is more than a lack of free pilots.
	Waiting string
	// Busy says that some pilot still holds tasks of it, if only to stop them.
	Busy                bool
	Submitted, Finished time.Time
	// Runtime is that of a usual task. Zero: not known yet.
	Runtime time.Duration
	// Rate is how many tasks finish a second. Zero: not known.
	Rate float64
}

// Left is how long the rest will take at that rate, or zero if that is not known.
func (s Sweep) Left() time.Duration {
	if s.Rate == 0 {
		return 0
	}
	return units.Times(math.Ceil(float64(s.Tasks.Unfinished())/s.Rate), time.Second)
}

// Handle is the shortest way to name the sweep in a command.
func (s Sweep) Handle() string { return cmp.Or(s.Spec.Name, strconv.Itoa(s.ID)) }

// Description is a sweep with its rows, as of the ledger batch Seq.
type Description struct {
	Sweep
	Rows sweep.Rows
	Seq  uint64
}

// Progress is what someone who waits for a sweep wants to know, as of the ledger batch Seq. Peek answers
// at once, and Watch after a short while or when the sweep ends.
type Progress struct {
	Sweep
	Seq    uint64
	Server Server
	// Pools are those that its queued tasks could run in.
	Pools []Pool
	Disk  Disk
}

// TasksRequest lists tasks in a span, in any of the states. No states stand for all.
type TasksRequest struct {
	Sweep  int
	Span   sweep.Span
	States []sweep.State
	// Most, unless zero, bounds the page.
	Most int
}

// TasksReply is a page of tasks. The rest of the span starts at Next.
type TasksReply struct {
	Tasks []TaskStatus
	Next  int
}

// TaskStatus says where a task stands, and where to read the rest.
type TaskStatus struct {
	_        struct{} `cbor:",toarray"`
	Position int
	State    sweep.State
	Attempts int
	Record   uint64 // the ledger batch with its latest result
	Live     *Live  // its latest attempt, if that has not ended
	Note     string // why it is blocked or was cancelled, if that is not its own doing
}

// Live is an attempt that a pilot is running.
type Live struct {
	Where   ledger.Where
	Runtime time.Duration
	Output  uint64
	// Continues says that earlier attempts did part of the work.
	Continues bool
}

// Selection names tasks by index. No ranges stand for all.
type Selection struct {
	Sweep  string
	Ranges []sweep.Range
	// Unstarted leaves out tasks that are running.
	Unstarted bool
}

// RetryRequest queues failed and cancelled tasks again. Its non-zero fields change the sweep.
type RetryRequest struct {
	Selection
	Needs     sweep.Needs
	MaxOutput int64
	Pools     []string
}

// Change says how many tasks a request affected.
type Change struct {
	Sweep Sweep
	Tasks int
}

// PauseRequest pauses or resumes a sweep or a pool.
type PauseRequest struct {
	Name   string
	Paused bool
}

// RemoveRequest deletes a sweep. Without Force it must have no unfinished tasks.
type RemoveRequest struct {
	Sweep int
	Force bool
}

// Status is the whole queue at a glance.
type Status struct {
	Server   Server
	Sweeps   []Sweep
	Pilots   []Pilot
	Pools    []Pool
	BadNodes []ledger.BadNode
	Budget   Budget
	Disk     Disk
	// Attempts counts all that have ended.
	Attempts int
}

// Server identifies the process that answers.
type Server struct {
	PID  int
	Host string
	// Down says that it only reads the state directory for clients, and runs nothing.
	Down bool
	// Since is when it started or, if Down, when the last real server stopped.
	Since time.Time
	// Trouble says what went wrong with that last server, if anything did.
	Trouble string
	// Job is the batch job that it runs in. StandsIn says that it only keeps the queue until such a job starts.
	Job      string
	StandsIn bool
}

// Pilot is a pilot's status.
type Pilot struct {
	ledger.Pilot
	Booked sweep.Size
}

// Pool is one kind of node, with the autoscaler's view of it.
type Pool struct {
	Name, Scheduler, Account string
	Size                     sweep.Size
	Labels                   map[string]string
	MaxNodes                 int
	Walltime                 time.Duration
	// Reason says why the pool is the size that it is, and Trouble what went wrong last.
	Reason, Trouble string

	// The queue fills in the rest.
	Pause            ledger.PoolPause
	Pending, Running int
	Estimates
}

// Disk is the state directory's size against its budget.
type Disk struct {
	Used, Budget int64
	// Exhausted says that the disk itself is full, and that the server waits for room.
	Exhausted bool
}

// Tight reports whether dispatch is paused. The last tenth is kept for the tasks that already run.
func (d Disk) Tight() bool { return d.Exhausted || d.Budget > 0 && d.Used >= d.Budget-d.Budget/10 }

// Full reports whether the budget is spent.
func (d Disk) Full() bool { return d.Budget > 0 && d.Used >= d.Budget }
