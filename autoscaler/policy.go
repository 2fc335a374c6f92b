package autoscaler

import (
	"time"

	"scaler/adapters"
	"scaler/queue/state"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

// Pool is one kind of node that pilots can be requested on.
type Pool struct {
	Name, Scheduler    string
	Partition, Account string
	Size               sweep.Size
	// WholeNode says that Size.Mem is all that a node has, whatever that turns out to be.
	WholeNode bool
	// Pretends says that its pilots share one machine, each as if it were a node of that size.
	Pretends          bool
	Setup, SubmitArgs []string
	Labels            map[string]string

	Walltime time.Duration // zero: unlimited
	MaxNodes int
}

// Status returns the pool as the queue and its clients see it.
func (p Pool) Status() wire.Pool {
	return wire.Pool{Name: p.Name, Scheduler: p.Scheduler, Account: p.Account, Size: p.Size, Labels: p.Labels, MaxNodes: p.MaxNodes, Walltime: p.Walltime}
}

// Request returns what every job of the pool asks for.
func (p Pool) Request() adapters.Request {
	request := adapters.Request{
		Partition: p.Partition, Account: p.Account, CPUs: p.Size.CPUs, GPUs: p.Size.GPUs / sweep.WholeGPU, WholeNode: p.WholeNode,
		Walltime: p.Walltime, Setup: p.Setup, Args: p.SubmitArgs,
	}
	if !p.WholeNode {
		request.Memory = p.Size.Mem
	}
	return request
}

// Policy is what the user allows.
type Policy struct {
	Pools []Pool
	// Shared is the resources that are counted across all pools.
	Shared map[string]int
	// MaxNodes bounds the jobs of all pools together.
	MaxNodes    int
	IdleTimeout time.Duration
}

// Cluster returns the pools as the queue sees them.
func (p Policy) Cluster() state.Cluster {
	cluster := state.Cluster{Shared: p.Shared}
	for _, pool := range p.Pools {
		cluster.Pools = append(cluster.Pools, pool.Status())
	}
	return cluster
}
