package configs

import (
	"cmp"
	"maps"
	"slices"

	"scaler/adapters/schedulers"
	"scaler/queue/wire"
)

// Given holds settings as text, by flag name.
type Given map[string]string

// Choices are all that the user has said. They are saved in the state directory, so their JSON must stay readable.
type Choices struct {
	// Flags come from the command line and the environment.
	Flags Given `json:"flags,omitempty"`
	Files Files `json:"files,omitzero"`
}

// Files is what the configuration files say, laid over each other.
type Files struct {
	Settings  Given               `json:"settings,omitempty"`
	Pools     []Pool              `json:"pools,omitempty"`
	Resources map[string]int      `json:"resources,omitempty"`
	Dialects  schedulers.Dialects `json:"dialects,omitzero"`
	Queue     wire.External       `json:"queue,omitzero"`
	// Project says that one of them was named, or found in the working directory.
	Project bool `json:"project,omitempty"`
}

// Cluster works out the settings that the choices amount to.
func (c Choices) Cluster() (cluster Cluster, err error) {
	defaults := Given{}
	for _, s := range clusterSettings {
		if s.fallback != "" {
			defaults[s.flag] = s.fallback
		}
	}
	for _, given := range []Given{defaults, c.Files.Settings, c.Flags} {
		err = cmp.Or(err, lay(clusterSettings, given, &cluster))
	}
	var common, flagged Pool
	if err = cmp.Or(err, lay(poolSettings, c.Files.Settings, &common), lay(poolSettings, c.Flags, &flagged)); err != nil {
		return cluster, err
	}
	for _, pool := range c.Files.Pools {
		if pool = pool.or(common); pool.goesWith(flagged) {
			cluster.Pools = append(cluster.Pools, flagged.or(pool))
		}
	}
	if cluster.Pools == nil {
		if submitsNothing(flagged.Scheduler) && common.Scheduler != flagged.Scheduler {
			common = Pool{} // which describes a cluster, and not this machine or job
		}
		cluster.Pools = []Pool{flagged.or(common)}
	}
	cluster.Resources = c.Files.Resources
	return cluster, nil
}

func submitsNothing(scheduler string) bool {
	return scheduler == schedulers.Local || scheduler == schedulers.Allocation
}

// Names reports whether a setting was given, by flag name.
func (c Choices) Names(flag string) bool { return c.Flags[flag] != "" || c.Files.Settings[flag] != "" }

// With returns the choices with one more flag.
func (c Choices) With(flag, text string) Choices {
	flags := Given{}
	maps.Copy(flags, c.Flags)
	flags[flag], c.Flags = text, flags
	return c
}

// WouldUseOwnJob reports whether, inside a batch job, tasks should run on that job's nodes. They do
// unless the command or its project says where or how much to submit.
func (c Choices) WouldUseOwnJob() bool {
	stated := Given{}
	if c.Files.Project {
		maps.Copy(stated, c.Files.Settings)
	}
	maps.Copy(stated, c.Flags)
	if scheduler, _ := parseScheduler(stated["scheduler"]); scheduler != "" {
		return scheduler == schedulers.Allocation
	}
	elsewhere := func(p Pool) bool {
		return p.Partition+p.Account != "" || p.Scheduler != "" && p.Scheduler != schedulers.Allocation
	}
	projectSubmits := c.Files.Project && slices.ContainsFunc(c.Files.Pools, elsewhere)
	return stated["max-nodes"]+stated["partition"]+stated["account"] == "" && !projectSubmits
}

// goesWith reports whether a pool is among those that --scheduler and --partition select.
func (p Pool) goesWith(flagged Pool) bool {
	undecided := p.Scheduler == "" && (!submitsNothing(flagged.Scheduler) || p.Partition+p.Account == "")
	return (flagged.Scheduler == "" || flagged.Scheduler == p.Scheduler || undecided) && (flagged.Partition == "" || flagged.Partition == p.Partition)
}

// or returns other with the settings that p has laid over it, or the other way round if only p has a name.
func (p Pool) or(other Pool) Pool {
	both := other
	if other.Name == "" {
		both = p
	}
	both.Scheduler = cmp.Or(p.Scheduler, other.Scheduler)
	both.Partition, both.Account = cmp.Or(p.Partition, other.Partition), cmp.Or(p.Account, other.Account)
	both.CPUs, both.Mem, both.GPUs = cmp.Or(p.CPUs, other.CPUs), cmp.Or(p.Mem, other.Mem), cmp.Or(p.GPUs, other.GPUs)
	both.Walltime, both.PendingTimeout = cmp.Or(p.Walltime, other.Walltime), cmp.Or(p.PendingTimeout, other.PendingTimeout)
	both.MaxPending, both.WholeNodes = cmp.Or(p.MaxPending, other.MaxPending), cmp.Or(p.WholeNodes, other.WholeNodes)
	both.NodesPerJob = cmp.Or(p.NodesPerJob, other.NodesPerJob)
	if submitsNothing(both.Scheduler) && p.Name != "" { // the top level's are for the cluster
		both.Partition, both.Account = p.Partition, p.Account
	}
	return both
}

// Over returns the choices with earlier ones filling in what they leave out. A project's files
// hold on in other directories, and a flag until a file says something new about it.
func (c Choices) Over(earlier Choices) Choices {
	merged := Choices{Flags: Given{}, Files: c.Files}
	if earlier.Files.Project && !c.Files.Project {
		merged.Files = earlier.Files
	}
	for name, text := range earlier.Flags {
		if merged.Files.Settings[name] == earlier.Files.Settings[name] {
			merged.Flags[name] = text
		}
	}
	maps.Copy(merged.Flags, c.Flags)
	return merged
}
