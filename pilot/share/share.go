// Package share divides a node's cores and GPUs between tasks. It is pure.
package share

import (
	"slices"

	"scaler/internal/machine"
	"scaler/queue/sweep"
)

// Cores hands out hardware threads.
type Cores struct {
	nodes []*numaNode
	owner map[int]*core // by thread
}

type numaNode struct {
	cores []*core
	free  int
}

type core struct {
	node *numaNode
	size int
	free []int
}

// NewCores returns an allocator that, other things being equal, takes the cores in the order given.
func NewCores(cores []machine.Core) *Cores {
	c, byName := &Cores{owner: map[int]*core{}}, map[string]*numaNode{}
	for _, found := range cores {
		if byName[found.Node] == nil {
			byName[found.Node] = new(numaNode)
			c.nodes = append(c.nodes, byName[found.Node])
		}
		node := byName[found.Node]
		added := &core{node: node, size: len(found.Threads), free: slices.Clone(found.Threads)}
		node.cores, node.free = append(node.cores, added), node.free+added.size
		for _, thread := range found.Threads {
			c.owner[thread] = added
		}
	}
	return c
}

// Take returns n threads, which must be free: from the fullest NUMA node that has enough, or else from as few as will do.
func (c *Cores) Take(n int) (threads []int) {
	for len(threads) < n {
		need := n - len(threads)
		node := slices.MaxFunc(c.nodes, func(a, b *numaNode) int { return a.free - b.free })
		for _, other := range c.nodes {
			if other.free >= need && other.free < node.free {
				node = other
			}
		}
		threads = node.take(min(need, node.free), threads)
	}
	return threads
}

// take uses whole cores while they fit, then what is left of split ones, and splits another only last.
func (n *numaNode) take(need int, threads []int) []int {
	n.free -= need
	for _, suits := range []func(*core) bool{
		func(c *core) bool { return len(c.free) == c.size && c.size <= need },
		func(c *core) bool { return len(c.free) < c.size },
		func(*core) bool { return true },
	} {
		for _, c := range n.cores {
			if need == 0 {
				return threads
			}
			if keep := max(0, len(c.free)-need); suits(c) {
				need -= len(c.free) - keep
				threads, c.free = append(threads, c.free[keep:]...), c.free[:keep]
			}
		}
	}
	return threads
}

// Give takes threads back.
func (c *Cores) Give(threads []int) {
	for _, thread := range threads {
		owner := c.owner[thread]
		owner.free = append(owner.free, thread)
		owner.node.free++
	}
}

// GPUs has how much of each device is in use.
type GPUs []int

// Take returns the devices for an amount, if there is room. A share goes on the fullest device that holds it.
func (g GPUs) Take(amount int) (devices []int, ok bool) {
	each := min(amount, sweep.WholeGPU)
	for taken := 0; taken < amount; taken += each {
		best := -1
		for device, used := range g {
			if used+each <= sweep.WholeGPU && (best < 0 || used > g[best]) {
				best = device
			}
		}
		if best < 0 {
			g.Give(devices, amount)
			return nil, false
		}
		g[best] += each
		devices = append(devices, best)
	}
	return devices, true
}

// Give takes back the devices that were taken for an amount.
func (g GPUs) Give(devices []int, amount int) {
	for _, device := range devices {
		g[device] -= min(amount, sweep.WholeGPU)
	}
}
