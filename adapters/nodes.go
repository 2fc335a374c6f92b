package adapters

import (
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
	// SubmitArgs ask for this type, where its size alone would not.
	SubmitArgs []string `json:"submit_args,omitempty"`
}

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
