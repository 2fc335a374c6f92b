package server

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"scaler/adapters"
	"scaler/adapters/schedulers"
	"scaler/autoscaler"
	"scaler/configs"
	"scaler/internal/spell"
	"scaler/internal/units"
	"scaler/queue/sweep"
)

const (
	// defaultWalltime is for a partition that has no limit.
	defaultWalltime = 24 * time.Hour
	// defaultPendingTimeout is long, since a withdrawn job loses its place in the queue.
	defaultPendingTimeout = 7 * 24 * time.Hour
)

// complete fills in what a pool's description leaves out, from the scheduler's types of node.
func complete(p configs.Pool, types []adapters.NodeType) ([]autoscaler.Pool, error) {
	pool := autoscaler.Pool{
		Name: p.Name, Scheduler: p.Scheduler, Partition: p.Partition, Account: p.Account, Setup: p.Setup, SubmitArgs: p.SubmitArgs, Labels: p.Labels,
		NodesPerJob: cmp.Or(p.NodesPerJob, 1), Walltime: p.Walltime, PendingTimeout: cmp.Or(p.PendingTimeout, defaultPendingTimeout), MaxNodes: p.MaxNodes,
		MinNodes: min(p.MinNodes, p.MaxNodes), MaxPending: p.MaxPending, Cost: p.Cost,
	}
	isBatch := slices.Contains(schedulers.Batch, p.Scheduler)
	switch pool.Queues = isBatch || p.Scheduler == schedulers.Custom; {
	case pool.NodesPerJob > 1 && !isBatch:
		return nil, fmt.Errorf("nodes_per_job needs SLURM, PBS or LSF, and the scheduler is %s", p.Scheduler)
	case pool.NodesPerJob > p.MaxNodes && p.MaxNodes > 0:
		return nil, fmt.Errorf("a job has %d nodes (nodes_per_job), and at most %d may be held: raise --max-nodes", pool.NodesPerJob, p.MaxNodes)
	case isBatch:
		return batchPool(pool, p, types)
	case p.Scheduler == schedulers.Custom && p.CPUs == 0:
		return nil, errors.New("nothing is known of a custom scheduler's nodes: give the pool's cpus, or --node-cpus")
	case p.Scheduler == schedulers.Custom:
		pool.Name, pool.Size, pool.Walltime = cmp.Or(p.Name, p.Partition, p.Scheduler), sizeOf(p, adapters.NodeType{}, 1), cmp.Or(p.Walltime, defaultWalltime)
		return []autoscaler.Pool{pool}, nil
	case p.Partition+p.Account != "" || p.SubmitArgs != nil:
		return nil, fmt.Errorf("%s pilots have no partition, account or submit_args: leave those out, or name another scheduler", p.Scheduler)
	}
	return poolsAtHand(pool, p, types), nil
}

// sizeOf is what the description says, or else a share of the node.
func sizeOf(p configs.Pool, node adapters.NodeType, share float64) sweep.Size {
	gpus := cmp.Or(p.GPUs, new(int(math.Ceil(share*float64(node.GPUs)))))
	memory := cmp.Or(p.Mem, int64(share*float64(node.Memory))&^(1<<20-1))
	return sweep.Size{CPUs: cmp.Or(p.CPUs, node.CPUs), Mem: memory, GPUs: *gpus * sweep.WholeGPU, Resources: p.Resources}
}

// poolsAtHand returns a pool for each type of node that is ours already: this machine, or those of the enclosing job.
func poolsAtHand(base autoscaler.Pool, p configs.Pool, types []adapters.NodeType) (pools []autoscaler.Pool) {
	for i, node := range types {
		pool := base
		if pool.Name = cmp.Or(p.Name, node.Partition); i > 0 {
			pool.Name += fmt.Sprint("-", i+1)
		}
		if pool.Pretends = p.Scheduler == schedulers.Local && p.CPUs > 0; pool.Pretends {
			node.GPUs = 0 // several pilots would hand out the same ones
		} else {
			pool.MaxNodes = min(pool.MaxNodes, node.Nodes)
		}
		if pool.Size, pool.Until = sizeOf(p, node, 1), node.Until; !pool.Pretends {
			pool.Size.CPUs = min(pool.Size.CPUs, node.CPUs)
		}
		pools = append(pools, pool)
	}
	return pools
}

func batchPool(pool autoscaler.Pool, p configs.Pool, types []adapters.NodeType) ([]autoscaler.Pool, error) {
	node, err := nodeFor(p, types)
	if err != nil {
		return nil, err
	} else if node.TimeLimit > 0 && p.Walltime > node.TimeLimit { // by default SLURM accepts such a job, and never starts it
		return nil, fmt.Errorf("the walltime is %s, but partition %s allows %s", units.FormatDuration(p.Walltime), node.Partition, units.FormatDuration(node.TimeLimit))
	}
	share := min(1, float64(cmp.Or(p.CPUs, node.CPUs))/float64(node.CPUs))
	// Where nodes differ, only its memory can tell the scheduler which is meant.
	mixed := slices.ContainsFunc(types, func(other adapters.NodeType) bool {
		return other.Partition == node.Partition && other.Memory < node.Memory
	})
	pool.Name, pool.Partition, pool.Walltime = cmp.Or(p.Name, node.Partition), node.Partition, cmp.Or(p.Walltime, node.TimeLimit, defaultWalltime)
	pool.Size, pool.WholeNode = sizeOf(p, node, share), share == 1 && !mixed && !node.Capped && (p.Mem == 0 || p.Mem == node.Memory)
	// Only SLURM tells a job that it has been given a whole node. Elsewhere, many small jobs could be as many nodes on the bill.
	whole := cmp.Or(p.WholeNodes, new(p.Scheduler != schedulers.Slurm && share == 1))
	// A node's named resources would be counted again by each pilot on it.
	pool.NodeCPUs, pool.Shares = node.CPUs, !*whole && pool.NodesPerJob == 1 && len(p.Resources) == 0
	// Not every scheduler reports GPUs, and some report only the memory that is likely to be free.
	if pool.Size.CPUs > node.CPUs || node.Memory > 0 && adapters.Usable(p.Mem) > node.Memory {
		pool.Oversized = fmt.Sprintf("no node of partition %s has %s: lower the pool's cpus or mem", node.Partition, pool.Size)
		pool.Shares = false // so that the mistake shows at once
	}
	return []autoscaler.Pool{pool}, nil
}

// nodeFor picks the partition's most common node that is large enough, and of equally common ones
// the smallest. If none is, the scheduler will say so in its own words.
func nodeFor(p configs.Pool, types []adapters.NodeType) (adapters.NodeType, error) {
	var names []string
	var candidates []adapters.NodeType
	for _, node := range types {
		if !slices.Contains(names, node.Partition) {
			names = append(names, node.Partition)
		}
		if slices.Contains(strings.Split(p.Partition, ","), node.Partition) || p.Partition == "" && node.Default {
			candidates = append(candidates, node)
		}
	}
	if meant, near := spell.Closest(p.Partition, names); candidates == nil {
		if p.Partition == "" {
			return adapters.NodeType{}, fmt.Errorf("%s has no default partition: choose one with --partition (it has %s)", p.Scheduler, strings.Join(names, ", "))
		} else if near {
			return adapters.NodeType{}, fmt.Errorf("%s has no partition %q: did you mean %s? It has %s", p.Scheduler, p.Partition, meant, strings.Join(names, ", "))
		}
		return adapters.NodeType{}, fmt.Errorf("%s has no partition %q with nodes in it: it has %s", p.Scheduler, p.Partition, strings.Join(names, ", "))
	}
	fitting := func(node adapters.NodeType) int {
		if node.CPUs < p.CPUs || node.Memory < p.Mem || p.GPUs != nil && node.GPUs < *p.GPUs {
			return 0
		}
		return node.Nodes
	}
	best := slices.MaxFunc(candidates, func(a, b adapters.NodeType) int {
		return cmp.Or(fitting(a)-fitting(b), b.GPUs-a.GPUs, b.CPUs-a.CPUs, cmp.Compare(b.Memory, a.Memory))
	})
	best.Partition = cmp.Or(p.Partition, best.Partition)
	return best, nil
}
