package adapters

import (
	"os"
	"slices"
	"strconv"
	"time"
)

// NodeType is those nodes of a partition that are alike. It is saved in the state directory.
type NodeType struct {
	Partition string `json:"partition"`
	// Default says that jobs go to this partition unless they name another.
	Default bool `json:"default,omitempty"`
	// TimeLimit is zero if there is none, and Memory if it is not known.
	TimeLimit time.Duration `json:"time_limit,omitempty"`
	Nodes     int           `json:"nodes"`
	CPUs      int           `json:"cpus"`
	Memory    int64         `json:"memory,omitempty"`
	GPUs      int           `json:"gpus,omitempty"`
	GPUModel  string        `json:"gpu_model,omitempty"`
	// Capped says that the partition lets a job have only this much of a larger node.
	Capped bool `json:"capped,omitempty"`
	// Until is when the nodes are taken away, if they are.
	Until time.Time `json:"until,omitzero"`
	// SubmitArgs ask for this type, where its size alone would not.
	SubmitArgs []string `json:"submit_args,omitempty"`
}

// Within returns as much of the node as a job may have. A limit of zero is none.
func (n NodeType) Within(cpus int, memory int64) NodeType {
	if cpus > 0 && cpus < n.CPUs {
		n.CPUs, n.Memory, n.Capped = cpus, n.Memory*int64(cpus)/int64(n.CPUs)&^(1<<20-1), true
	}
	if memory > 0 && memory < n.Memory {
		n.Memory, n.Capped = memory, true
	}
	return n
}

// Usable is what a job can count on of a machine's physical memory, where the scheduler goes by what is free.
func Usable(physical int64) int64 { return (physical - physical/10) &^ (1<<20 - 1) }

// AddNodes adds nodes to a list of types. Nodes that were bought alike report a little more or
// less memory, and count as one type with the least.
func AddNodes(types []NodeType, nodes NodeType) []NodeType {
	if nodes.Nodes == 0 || nodes.CPUs == 0 {
		return types
	}
	i := slices.IndexFunc(types, func(t NodeType) bool {
		return t.Partition == nodes.Partition && t.CPUs == nodes.CPUs && t.GPUs == nodes.GPUs && t.GPUModel == nodes.GPUModel &&
			max(t.Memory, nodes.Memory)-min(t.Memory, nodes.Memory) <= t.Memory/20
	})
	if i < 0 {
		return append(types, nodes)
	}
	types[i].Nodes, types[i].Memory = types[i].Nodes+nodes.Nodes, min(types[i].Memory, nodes.Memory)
	return types
}

// Number reads a count from a scheduler's output or variables. Zero stands for one that is missing.
func Number(text string) int {
	n, _ := strconv.Atoi(text)
	return max(0, n)
}

// Variable reads a count from the environment.
func Variable(name string) int { return Number(os.Getenv(name)) }

// IDs lists the jobs' ids.
func IDs(jobs []Job) (ids []string) {
	for _, job := range jobs {
		ids = append(ids, job.ID)
	}
	return ids
}
