package slurm

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"time"

	"scaler/adapters"
	"scaler/internal/units"
)

var (
	// shape is a line of sinfo: partition, with * for the default one; time limit; nodes; cores; memory; generic resources.
	shape = regexp.MustCompile(`^([^|*]+)(\*?)\|([^|]+)\|(\d+)\|(\d+)\|(\d+)\|(.*)$`)
	// gpus matches gpu:2 and gpu:a100:4(S:0-1).
	gpus = regexp.MustCompile(`(?:^|,)gpu(?::([^:,(]+))?:(\d+)(?:[(,]|$)`)
)

// leastMemory is below any real node's. A site that does not count memory reports 1 MB.
const leastMemory = 64 << 20

// Discover implements adapters.Adapter.
func (a *Adapter) Discover(ctx context.Context) (types []adapters.NodeType, err error) {
	// Without --exact, unlike nodes are merged into one line such as "24+".
	lines, err := a.runner.Run(ctx, "sinfo", "--all", "--noheader", "--exact", "--format=%P|%l|%D|%c|%m|%G")
	if adapters.Says(err, noCluster) {
		return nil, fmt.Errorf("%w: %w", adapters.ErrNoCluster, err)
	} else if err != nil {
		return nil, err
	}
	for _, line := range lines {
		m := shape.FindStringSubmatch(line)
		if m == nil {
			continue
		}
		node := adapters.NodeType{Partition: m[1], Default: m[2] != "", Nodes: adapters.Number(m[4]), CPUs: adapters.Number(m[5])}
		if memory := int64(adapters.Number(m[6])) << 20; memory >= leastMemory {
			node.Memory = memory
		}
		for _, gres := range gpus.FindAllStringSubmatch(strings.ReplaceAll(m[7], ",", ",,"), -1) { // matches cannot share a comma
			node.GPUs, node.GPUModel = node.GPUs+adapters.Number(gres[2]), gres[1]
			if node.SubmitArgs = nil; gres[1] != "" && node.GPUs == adapters.Number(gres[2]) {
				node.SubmitArgs = []string{"--gres=gpu:" + gres[1] + ":" + gres[2]}
			}
		}
		if node.TimeLimit, err = parseLimit(m[3]); err != nil {
			return nil, fmt.Errorf("sinfo gives partition %s the time limit %q, which is not understood", m[1], m[3])
		}
		types = adapters.AddNodes(types, node)
	}
	if types == nil {
		return nil, fmt.Errorf("sinfo lists no partition with nodes in it: %.200q", strings.Join(lines, "\n"))
	}
	return types, nil
}

// parseLimit reads [[days-]hours:]minutes:seconds, or "infinite".
func parseLimit(text string) (time.Duration, error) {
	if text == "infinite" {
		return 0, nil
	}
	if minutes, _, _ := strings.Cut(text, ":"); strings.Count(text, ":") == 1 {
		text = "0:" + strings.Repeat("0", max(0, 2-len(minutes))) + text
	}
	return units.ParseDuration(text)
}
