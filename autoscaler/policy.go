package autoscaler

import (
	"time"

	"scaler/queue/state"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

// Pool is one kind of node that pilots can be requested on.
type Pool struct {
	Name, Scheduler    string
	Partition, Account string
	Size               sweep.Size
	// Queues says that its jobs wait in a scheduler's queue and are paid for, and Shares that they may ask for less than Size.
	Queues, Shares bool
	// NodeCPUs is the cores of a real node, which can be more than Size has. Zero: a job gets just what it asks for.
	NodeCPUs int
	// Cost is that of a core-hour, against other pools'.
	Cost float64
	// WholeNode says that Size.Mem is all that a node has, whatever that turns out to be.
	WholeNode bool
	// Pretends says that its pilots share one machine, each as if it were a node of that size.
	Pretends          bool
	Setup, SubmitArgs []string
	Labels            map[string]string

	NodesPerJob int
	// Until, unless zero, is when its nodes are taken away.
	Until time.Time
	// Oversized says why no node that the scheduler has reported could run its jobs.
	Oversized string

	Walltime                       time.Duration // zero: unlimited
	PendingTimeout                 time.Duration
	MinNodes, MaxNodes, MaxPending int
}

// Status returns the pool as the queue and its clients see it.
func (p Pool) Status() wire.Pool {
	return wire.Pool{Name: p.Name, Scheduler: p.Scheduler, Account: p.Account, Size: p.Size, Labels: p.Labels, MaxNodes: p.MaxNodes, Walltime: p.Walltime}
}

// Policy is what the user allows.
type Policy struct {
	Pools []Pool
	// Shared is the resources that are counted across all pools.
	Shared map[string]int
	// MaxNodes bounds the jobs of all pools together.
	MaxNodes int
	// IdleTimeout is nil unless the user has fixed it.
	IdleTimeout *time.Duration
	Prefer      Preference
	// Budget, unless zero, is the core-hours that may be spent after the first SpentBefore.
	Budget, SpentBefore float64
}

// Cluster returns the pools as the queue sees them.
func (p Policy) Cluster() state.Cluster {
	cluster := state.Cluster{Shared: p.Shared}
	for _, pool := range p.Pools {
		cluster.Pools = append(cluster.Pools, pool.Status())
	}
	return cluster
}
