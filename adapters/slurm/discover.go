package slurm

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"scaler/adapters"
	"scaler/internal/units"
)

// shape is a line of sinfo: partition, with * for the default one; time limit; nodes; cores; memory.
var shape = regexp.MustCompile(`^([^|*]+)(\*?)\|([^|]+)\|(\d+)\|(\d+)\|(\d+)$`)

// Discover implements adapters.Adapter.
func (a *Adapter) Discover(ctx context.Context, name string) (adapters.Partition, error) {
	// Without --exact, unlike nodes are merged into one line such as "24+".
	lines, err := a.runner.Run(ctx, "", "sinfo", "--all", "--noheader", "--exact", "--format=%P|%l|%D|%c|%m")
	if adapters.Says(err, noCluster) {
		return adapters.Partition{}, fmt.Errorf("%w: %w", adapters.ErrNoCluster, err)
	} else if err != nil {
		return adapters.Partition{}, err
	}
	return choose(lines, name)
}

// choose picks the partition's most common node, and of equally common ones the smallest.
func choose(lines []string, name string) (best adapters.Partition, err error) {
	var names []string
	nodesWith := map[int]int{} // by cores
	for _, line := range lines {
		m := shape.FindStringSubmatch(line)
		if m == nil {
			continue
		}
		if !slices.Contains(names, m[1]) {
			names = append(names, m[1])
		}
		if m[1] != name && (name != "" || m[2] == "") {
			continue
		}
		nodes, _ := strconv.Atoi(m[4]) // the pattern has checked all three
		cpus, _ := strconv.Atoi(m[5])
		megabytes, _ := strconv.ParseInt(m[6], 10, 64)
		nodesWith[cpus] += nodes
		if n, most := nodesWith[cpus], nodesWith[best.CPUs]; nodes > 0 && (n > most || n == most && cpus < best.CPUs) {
			best = adapters.Partition{Name: m[1], CPUs: cpus, Memory: megabytes << 20}
			if best.TimeLimit, err = parseLimit(m[3]); err != nil {
				return best, fmt.Errorf("sinfo gives partition %s the time limit %q, which is not understood", m[1], m[3])
			}
		}
	}
	switch {
	case best.CPUs > 0:
		return best, nil
	case name == "":
		return best, fmt.Errorf("SLURM has no default partition: choose one with --partition (it has %s)", strings.Join(names, ", "))
	default:
		return best, fmt.Errorf("SLURM has no partition %q with nodes in it: it has %s", name, strings.Join(names, ", "))
	}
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
