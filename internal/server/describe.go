package server

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"regexp"
	"slices"

	"scaler/adapters"
	"scaler/adapters/schedulers"
	"scaler/configs"
)

var notInName = regexp.MustCompile(`[^\pL\pN_.+@-]+`)

// Describe returns a cluster with a pool for each type of node that the scheduler reports.
func Describe(ctx context.Context, flags configs.Given) (configs.Cluster, error) {
	found := setup{Choices: configs.Choices{Flags: flags}}
	cluster, err := found.Choices.Cluster()
	if err == nil {
		err = found.Survey.Cover(ctx, cluster.Pools, schedulers.Dialects{})
	}
	if err != nil {
		return cluster, err
	}
	asked := cluster.Pools[0]
	asked.Scheduler = cmp.Or(asked.Scheduler, found.Survey.Auto)
	if asked.Scheduler == schedulers.Local { // with a size of its own, each pilot would only pretend
		cluster.Pools = []configs.Pool{{Name: schedulers.Local, Scheduler: schedulers.Local}}
		return cluster, nil
	}
	types := slices.Clone(found.Survey.Nodes[asked.Scheduler])
	if asked.Partition != "" {
		if _, err := nodeFor(asked, types); err != nil {
			return cluster, err
		}
		types = slices.DeleteFunc(types, func(node adapters.NodeType) bool { return node.Partition != asked.Partition })
	}
	cluster.Pools = nil
	for _, isDefault := range []bool{true, false} { // of pools with the same node, the first is used first
		for _, node := range types {
			if node.Default == isDefault && len(cluster.Pools) < configs.MaxPools {
				cluster.Pools = append(cluster.Pools, poolOf(node, types, asked))
			}
		}
	}
	return cluster, nil
}

func poolOf(node adapters.NodeType, types []adapters.NodeType, asked configs.Pool) configs.Pool {
	pool := configs.Pool{
		Name: node.Partition, Scheduler: asked.Scheduler, Partition: node.Partition, Account: asked.Account, CPUs: node.CPUs, Mem: node.Memory,
		Walltime: cmp.Or(node.TimeLimit, defaultWalltime), MaxNodes: min(node.Nodes, configs.MaxNodes), SubmitArgs: node.SubmitArgs,
	}
	if node.GPUs > 0 {
		pool.GPUs = &node.GPUs
	}
	if node.GPUModel != "" {
		pool.Labels = map[string]string{"gpu": node.GPUModel}
	}
	if slices.ContainsFunc(types, func(other adapters.NodeType) bool {
		return other.Partition == node.Partition && !reflect.DeepEqual(other, node)
	}) {
		pool.GPUs = &node.GPUs
		if pool.Name += fmt.Sprintf("-%dc-%dg", node.CPUs, node.Memory>>30); node.GPUs > 0 {
			pool.Name += fmt.Sprintf("-%dx%s", node.GPUs, cmp.Or(node.GPUModel, "gpu"))
		}
	}
	pool.Name = notInName.ReplaceAllString(pool.Name, "_")
	return pool
}
