package state

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"scaler/internal/units"
	"scaler/queue/ledger"
	"scaler/queue/placement"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

// Cluster is where tasks can run.
type Cluster struct {
	Pools []wire.Pool
	// Shared is the resources that are counted across all pools.
	Shared map[string]int
	Budget wire.Budget
	// byHand reports whether a pilot that was started by hand has room for a task. It may be nil.
	byHand func(sweep.Size) bool
}

// SetCluster says which pools exist.
func (s *State) SetCluster(cluster Cluster) {
	alike := func(a, b wire.Pool) bool {
		return a.Name == b.Name && a.Account == b.Account && a.Size.Equal(b.Size) && a.Walltime == b.Walltime
	}
	if !slices.EqualFunc(s.cluster.Pools, cluster.Pools, alike) || !maps.Equal(s.cluster.Shared, cluster.Shared) {
		s.epoch++
	}
	s.cluster = cluster
	s.cluster.byHand = func(size sweep.Size) bool {
		return slices.ContainsFunc(s.byAge, func(pilot *pilotState) bool {
			return pilot.Pool == ManualPool && pilot.Size.Holds(size, cluster.Shared)
		})
	}
}

func (c Cluster) bit(pool string) placement.PoolSet {
	if i := slices.IndexFunc(c.Pools, func(p wire.Pool) bool { return p.Name == pool }); i >= 0 {
		return 1 << i
	}
	return placement.ByHand
}

func (c Cluster) errNoPool(name string) error {
	var names []string
	for _, pool := range c.Pools {
		names = append(names, pool.Name)
	}
	return fmt.Errorf("there is no pool %s: the server has %s", name, strings.Join(names, ", "))
}

// terms returns the terms that allow every pool which the limits do not rule out by name or label.
func (c Cluster) terms(limits sweep.Limits) (ledger.Terms, error) {
	terms := ledger.Terms{Limits: limits, Accounts: map[string]string{}}
	for _, name := range limits.Pools {
		if c.bit(name) == placement.ByHand {
			return terms, c.errNoPool(name)
		}
	}
	var mismatches []string
	for _, pool := range c.Pools {
		if len(limits.Pools) > 0 && !slices.Contains(limits.Pools, pool.Name) {
			continue
		}
		terms.Accounts[pool.Name] = pool.Account
		for _, key := range slices.Sorted(maps.Keys(limits.Labels)) {
			if value, has := pool.Labels[key]; !has || value != limits.Labels[key] {
				delete(terms.Accounts, pool.Name)
				mismatch := fmt.Sprintf("pool %s has %s=%s, not %s", pool.Name, key, value, limits.Labels[key])
				if !has {
					mismatch = fmt.Sprintf("pool %s has no label %s", pool.Name, key)
				}
				mismatches = append(mismatches, mismatch)
			}
		}
	}
	if len(terms.Accounts) == 0 {
		return terms, errors.New("no pool has these labels (--label): " + strings.Join(mismatches, "; "))
	}
	return terms, nil
}

// allowed is the pools that the terms may spend on.
func (c Cluster) allowed(terms ledger.Terms) (pools placement.PoolSet) {
	for i, pool := range c.Pools {
		if account, bound := terms.Accounts[pool.Name]; bound && account == pool.Account {
			pools |= 1 << i
		}
	}
	if len(terms.Limits.Pools)+len(terms.Limits.Labels) == 0 {
		pools |= placement.ByHand
	}
	return pools
}

// within yields the configured pools of a set.
func (c Cluster) within(set placement.PoolSet) func(yield func(placement.PoolSet, *wire.Pool) bool) {
	return func(yield func(placement.PoolSet, *wire.Pool) bool) {
		for i := range c.Pools {
			if set&(1<<i) != 0 && !yield(1<<i, &c.Pools[i]) {
				return
			}
		}
	}
}

// shortfalls says what keeps a pool from running a task.
func (c Cluster) shortfalls(pool *wire.Pool, needs sweep.Needs, checkpoint sweep.Checkpoint) (list []string) {
	short := func(flag string, has any) { list = append(list, fmt.Sprintf("%v (%s)", has, flag)) }
	node, task := pool.Size, needs.Size
	if task.CPUs > node.CPUs {
		short("--cpus", units.Count(node.CPUs, "core"))
	}
	if node.Mem > 0 && task.Mem > node.Mem {
		short("--mem", units.FormatSize(node.Mem)+" of memory")
	}
	if task.GPUs > node.GPUs {
		short("--gpus", sweep.GPUText(node.GPUs))
	}
	for name, amount := range task.Resources {
		if total, isShared := c.Shared[name]; isShared && amount > total {
			short("--resource", fmt.Sprintf("%s=%d, shared by all", name, total))
		} else if !isShared && amount > node.Resources[name] {
			short("--resource", fmt.Sprintf("%s=%d", name, node.Resources[name]))
		}
	}
	switch {
	case pool.Walltime == 0:
	case 2*checkpoint.Ahead >= pool.Walltime:
		short("--checkpoint-signal needs over twice its warning", "a walltime of "+units.FormatDuration(pool.Walltime))
	case needs.Time > pool.Walltime && !checkpoint.Continues():
		short("--time", "a walltime of "+units.FormatDuration(pool.Walltime))
	}
	return list
}

// fitting is those pools of a set that can run a task. Unless they were named, pools with GPUs are
// left to tasks that use them or fit nowhere else.
func (c Cluster) fitting(set placement.PoolSet, needs sweep.Needs, limits *sweep.Limits) placement.PoolSet {
	var plain, all placement.PoolSet
	for bit, pool := range c.within(set) {
		if pool.Size.Holds(needs.Size, c.Shared) && c.shortfalls(pool, needs, limits.Checkpoint) == nil {
			if all |= bit; pool.Size.GPUs == 0 {
				plain |= bit
			}
		}
	}
	if plain != 0 && len(limits.Pools) == 0 {
		all = plain
	}
	return all | set&placement.ByHand
}

// admit refuses terms under which some task would fit no pool, beside whatever must share its node.
func (c Cluster) admit(terms ledger.Terms, classes *sweep.Classes, partners []*sweepState) error {
	if err := terms.Limits.Validate(); err != nil {
		return err
	}
	allowed, beside := c.withPartners(terms, partners)
	for _, needs := range classes.Resolve(terms.Limits.Needs) {
		who := "a task needs "
		if needs.Size = needs.Size.Envelope(beside); len(partners) > 0 {
			who = "tasks that share a node (--same-node) need "
		}
		if c.fitting(allowed, needs, &terms.Limits)&^placement.ByHand != 0 || allowed&placement.ByHand != 0 && c.byHand != nil && c.byHand(needs.Size) {
			continue
		}
		text := "no pool can run this: " + who + needs.Size.String()
		if needs.Time > 0 {
			text += " for " + units.FormatDuration(needs.Time)
		}
		if allowed&^placement.ByHand == 0 {
			text += ", and their sweeps have no pool in common"
		}
		lines := []string{text}
		for _, pool := range c.within(allowed) {
			shortfalls := slices.Sorted(slices.Values(c.shortfalls(pool, needs, terms.Limits.Checkpoint)))
			lines = append(lines, fmt.Sprintf("  pool %s has %s", pool.Name, strings.Join(shortfalls, " and ")))
		}
		return errors.New(strings.Join(lines, "\n"))
	}
	return nil
}

// withPartners returns the pools that a sweep has in common with others, and room for any task of theirs.
func (c Cluster) withPartners(terms ledger.Terms, partners []*sweepState) (pools placement.PoolSet, room sweep.Size) {
	pools = c.allowed(terms)
	for _, partner := range partners {
		pools &= c.allowed(partner.terms)
		room = room.Envelope(partner.largest().Size)
	}
	return pools, room
}

// largest is needs that cover those of any of the sweep's tasks.
func (sw *sweepState) largest() (most sweep.Needs) {
	for _, needs := range sw.needs {
		most.Size, most.Time = most.Size.Envelope(needs.Size), max(most.Time, needs.Time)
	}
	return most
}

// partners are the sweeps that share their nodes with one that follows leader. Either may be nil.
func partners(sw, leader *sweepState) (list []*sweepState) {
	root := sw
	for ; leader != nil; leader = leader.leader() {
		root = leader
	}
	if root == nil {
		return nil
	}
	return slices.DeleteFunc(slices.AppendSeq([]*sweepState{root}, root.followers), func(other *sweepState) bool { return other == sw })
}

// route works out what a queue's tasks book and where they may run, unless that is known.
func (s *State) route(sw *sweepState, q *queue) *queue {
	learned := sw.learned
	if sw.needs[q.class].Size.Mem > 0 {
		learned = 0
	}
	if q.epoch == s.epoch && q.learned == learned {
		return q
	}
	q.epoch, q.learned = s.epoch, learned
	needs, limits := sw.needs[q.class], &sw.terms.Limits
	allowed, beside := s.cluster.withPartners(sw.terms, slices.Collect(sw.followers))
	q.booked, needs.Size = needs.Size, needs.Size.Envelope(beside)
	if q.booked.Company = q.company; q.booked.Mem == 0 {
		q.booked.Mem = bookable(max(q.mem, learned), needs.MemLimit, s.memorySizes(allowed, needs, limits, q.home))
	}
	needs.Size.Mem = max(needs.Size.Mem, q.booked.Mem)
	if q.pools = s.cluster.fitting(allowed, needs, limits); q.home != nil {
		q.pools = 0
	}
	return q
}

// poolsOf is the pools that the sweep's queued tasks could run in.
func (s *State) poolsOf(sw *sweepState) (pools placement.PoolSet) {
	for q := range sw.waiting {
		pools |= s.route(sw, q).pools
	}
	return pools
}
