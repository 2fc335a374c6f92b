package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"scaler/adapters"
	"scaler/autoscaler"
	"scaler/configs"
	"scaler/internal/spell"
	"scaler/internal/units"
	"scaler/queue/sweep"
)

// defaultWalltime is for a partition that has no limit.
const defaultWalltime = 24 * time.Hour

// setup is the user's choices with what was discovered for them. It is saved, so that a server can
// start again, to carry on or to cancel its jobs, while the scheduler does not answer.
type setup struct {
	Choices configs.Choices `json:"choices"`
	Survey  Survey          `json:"survey"`
	// Standing says that `up` asked for these settings, and that no `down` has followed.
	Standing bool `json:"standing,omitempty"`

	// What follows from the above.
	cluster configs.Cluster
	policy  autoscaler.Policy
}

// derive works out the pools, asking only those schedulers that the survey does not cover.
func (s *setup) derive(ctx context.Context) (err error) {
	if s.cluster, err = s.Choices.Cluster(); err != nil {
		return err
	}
	if err := s.Survey.Cover(ctx, s.cluster.Pools); err != nil {
		return err
	}
	s.policy = autoscaler.Policy{Shared: s.cluster.Resources, MaxNodes: s.cluster.MaxNodes, IdleTimeout: s.cluster.IdleTimeout}
	for _, described := range s.cluster.Pools {
		described.Scheduler = cmp.Or(described.Scheduler, s.Survey.Auto)
		described.MaxNodes = min(cmp.Or(described.MaxNodes, configs.MaxNodes), s.cluster.MaxNodes)
		pool, err := complete(described, s.Survey.Nodes[described.Scheduler])
		if err != nil && described.Source != "" {
			return fmt.Errorf("%s: pool %s: %w", described.Source, described.Name, err)
		} else if err != nil {
			return err
		}
		s.policy.Pools = append(s.policy.Pools, pool)
	}
	return nil
}

// complete fills in what a pool's description leaves out, from the type of node that it would get.
func complete(p configs.Pool, types []adapters.NodeType) (autoscaler.Pool, error) {
	isLocal := p.Scheduler == configs.Local
	if isLocal && (p.Partition+p.Account != "" || p.SubmitArgs != nil) {
		return autoscaler.Pool{}, errors.New("local pilots have no partition, account or submit_args: leave those out, or name another scheduler")
	}
	node, err := nodeFor(p, types)
	if err != nil {
		return autoscaler.Pool{}, err
	}
	pool := autoscaler.Pool{
		Name: cmp.Or(p.Name, node.Partition), Scheduler: p.Scheduler, Account: p.Account, Pretends: isLocal && p.CPUs > 0,
		Setup: p.Setup, SubmitArgs: p.SubmitArgs, Labels: p.Labels, Walltime: p.Walltime, MaxNodes: p.MaxNodes,
	}
	// Where nodes differ, only its memory can tell the scheduler which is meant.
	mixed := slices.ContainsFunc(types, func(other adapters.NodeType) bool {
		return other.Partition == node.Partition && other.Memory < node.Memory
	})
	cpus, share := cmp.Or(p.CPUs, node.CPUs), 1.0
	if !isLocal {
		share = min(1, float64(cpus)/float64(node.CPUs))
		pool.Partition, pool.Walltime = node.Partition, cmp.Or(p.Walltime, node.TimeLimit, defaultWalltime)
		pool.WholeNode = share == 1 && !mixed && (p.Mem == 0 || p.Mem == node.Memory)
	} else if pool.Pretends {
		node.GPUs = 0 // several pilots would hand out the same ones
	} else {
		pool.MaxNodes = 1 // which has all of the machine's real cores
	}
	gpus := cmp.Or(p.GPUs, new(int(math.Ceil(share*float64(node.GPUs)))))
	pool.Size = sweep.Size{CPUs: cpus, Mem: cmp.Or(p.Mem, int64(share*float64(node.Memory))&^(1<<20-1)), GPUs: *gpus * sweep.WholeGPU, Resources: p.Resources}
	if node.TimeLimit > 0 && p.Walltime > node.TimeLimit { // by default SLURM accepts such a job, and never starts it
		return pool, fmt.Errorf("the walltime is %s, but partition %s allows %s", units.FormatDuration(p.Walltime), node.Partition, units.FormatDuration(node.TimeLimit))
	}
	return pool, nil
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

// sameSite reports whether pilots run in the same places, at the same accounts' cost. Unfinished work is bound to that.
func (s setup) sameSite(other setup) bool {
	return maps.Equal(s.policy.Shared, other.policy.Shared) && slices.EqualFunc(s.policy.Pools, other.policy.Pools, func(a, b autoscaler.Pool) bool {
		a.Walltime, a.MaxNodes = b.Walltime, b.MaxNodes
		return samePool(a, b)
	})
}

// samePool compares by text, to which an empty list and none are alike.
func samePool(a, b autoscaler.Pool) bool { return fmt.Sprint(a) == fmt.Sprint(b) }

func (s setup) sameLimits(other setup) bool {
	return s.cluster.Limits == other.cluster.Limits && slices.EqualFunc(s.policy.Pools, other.policy.Pools, samePool)
}

// mostNodes is how many nodes may be held at once.
func (s setup) mostNodes() (n int) {
	for _, pool := range s.policy.Pools {
		n += pool.MaxNodes
	}
	return min(n, s.policy.MaxNodes)
}

func (s setup) onlyLocal() bool {
	return !slices.ContainsFunc(s.policy.Pools, func(pool autoscaler.Pool) bool { return pool.Scheduler != configs.Local })
}

// String says where tasks will run, and how much may be held for them.
func (s setup) String() string {
	if len(s.policy.Pools) > 1 {
		var names []string
		for _, pool := range s.policy.Pools {
			names = append(names, fmt.Sprintf("%s (%s)", pool.Name, pool.Size))
		}
		return fmt.Sprintf("up to %s (--max-nodes) from pools %s", units.Count(s.mostNodes(), "node"), strings.Join(names, ", "))
	}
	pool := s.policy.Pools[0]
	cores := units.Count(pool.Size.CPUs, "core")
	if pool.Size.GPUs > 0 {
		cores += " and " + sweep.GPUText(pool.Size.GPUs)
	}
	switch {
	case pool.Pretends:
		return fmt.Sprintf("local, up to %s of %s (--max-nodes)", units.Count(pool.MaxNodes, "pilot"), cores)
	case pool.Scheduler == configs.Local:
		return "local, on this machine's " + cores
	}
	text := fmt.Sprintf("%s partition %s", pool.Scheduler, pool.Partition)
	if pool.Account != "" {
		text += ", account " + pool.Account
	}
	return fmt.Sprintf("%s, up to %s (--max-nodes) of %s, %s at a time", text, units.Count(pool.MaxNodes, "node"), cores, units.FormatDuration(pool.Walltime))
}
