// Package adapters is the contract between the autoscaler and a batch scheduler, with the plumbing
// that schedulers share. An adapter knows jobs, and nothing of tasks. Each has a folder of its own,
// and passes the suite in adaptertest.
package adapters

import (
	"context"
	"errors"
	"time"
)

// Adapter submits, lists and cancels jobs. Its methods may be called at the same time.
type Adapter interface {
	// Discover lists the types of node in each partition. There is at least one.
	Discover(ctx context.Context) ([]NodeType, error)
	// Prepare returns the command that Submit would run.
	Prepare(ctx context.Context, request Request) (Call, error)
	// Submit returns the new job's id. After an error other than ErrRejected or ErrLimit the job
	// may exist all the same, and List will find it by name.
	Submit(ctx context.Context, request Request) (id string, err error)
	// List returns the status of each job, by name, in one call to the scheduler if all have an id.
	// Jobs that it has forgotten are left out. An error says nothing about any job.
	List(ctx context.Context, jobs []Job) (map[string]Status, error)
	// Cancel ends jobs that have an id. Cancelling one twice, or one that has ended, is harmless.
	Cancel(ctx context.Context, jobs []Job) error
	// PollInterval is how often List may be called when there is no reason to hurry.
	PollInterval() time.Duration
}

// Insider is what a batch scheduler's adapter knows and can do from inside a job.
type Insider interface {
	// Grant reads the environment alone. Outside a job it is empty.
	Grant() Grant
	// Allocation may ask the scheduler.
	Allocation(ctx context.Context) (Allocation, error)
	// Launch returns a command that runs a shell script on one of the job's nodes, and lasts as long.
	Launch(node Node, script string) []string
}

// SharedPoll is the PollInterval of a scheduler that a whole site depends on.
const SharedPoll = 30 * time.Second

// What a failed call means, as far as the adapter can tell.
var (
	// ErrRejected means that the request is wrong, and that repeating it cannot help.
	ErrRejected = errors.New("the scheduler rejected the job")
	// ErrLimit means that the user has as many jobs as the site allows, or that the queue is closed.
	ErrLimit = errors.New("the scheduler takes no more jobs for now")
	// ErrNoCluster means that the scheduler's commands are installed, but no cluster is set up.
	ErrNoCluster = errors.New("no cluster is configured")
)

// Request is a job to submit: one process, on the first of its nodes.
type Request struct {
	Name               string // unique
	Argv               []string
	Log                string // the file that takes its stdout and stderr
	Partition, Account string
	// CPUs, GPUs and Memory are those of each of its Nodes. Zero Memory is the site's default.
	Nodes, CPUs, GPUs int
	Memory            int64
	// WholeNode says that Memory stands for all that a node has.
	WholeNode bool
	Walltime  time.Duration
	// Setup is lines of shell to run first, and Args are the user's own for the submit command.
	Setup, Args []string
	// Exclude lists hosts to stay off, where the scheduler can be told so.
	Exclude []string
	// After, unless empty, is the id of a job that must have ended first, in whatever way. Only SLURM, PBS and LSF heed it.
	After string
}

// Job identifies one of our jobs. Its ID is empty if the submission was never confirmed.
type Job struct{ Name, ID string }

// State is where a job stands.
type State uint8

// The states. A job holds or may yet hold a node until it has Ended or been Preempted.
const (
	Unknown State = iota // the scheduler used a word that we do not know
	Pending
	Stuck // pending, for a reason that will not pass
	Running
	Ending    // its processes are being killed
	Ended     // for any reason but the next
	Preempted // ended by the scheduler's own decision: priority or time limit
)

// Over reports whether the job has released its node.
func (s State) Over() bool { return s == Ended || s == Preempted }

// Status is what the scheduler says about a job.
type Status struct {
	ID    string
	State State
	// Detail is the scheduler's own words: why the job is pending, or how it ended.
	Detail string
}

// Grant is what a job was given on this node. Zero fields are not known.
type Grant struct {
	JobID  string
	CPUs   int
	Memory int64
	End    time.Time
}

// Allocation is all that a job was given.
type Allocation struct {
	Nodes []Node
	End   time.Time // zero if it is not known
}

// Node is one node of an allocation.
type Node struct {
	Host string
	// Index is its first place in the scheduler's own list.
	Index  int
	CPUs   int
	Memory int64
}
