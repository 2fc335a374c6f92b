package wire

import "time"

// Sharing is what a scheduler gives a job that asks for part of a node.
type Sharing uint8

// The ways of sharing.
const (
	Untried Sharing = iota
	SharedNodes
	WholeNodes
)

// MaxRounding is how many times its request a job can get on a shared node, since a core's threads go together.
const MaxRounding = 2

// Estimates are what a pool's latest Jobs have shown.
type Estimates struct {
	Jobs int
	// Wait is the median time in the scheduler's queue, and Boot that from a job's start until its pilot joined.
	Wait, LeastWait, Boot time.Duration
	LastJoined            time.Time
	Sharing               Sharing
	// Peak is the most cores that tasks have used of late.
	Peak int
}

// Budget is in core-hours. A Limit of zero is none.
type Budget struct{ Limit, Spent, Reserved float64 }

// Left is what a new job can reserve.
func (b Budget) Left() float64 { return max(0, b.Limit-b.Spent-b.Reserved) }
