package configs

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"scaler/adapters/schedulers"
	"scaler/internal/units"
)

// drafter writes a file in either format. Both read a string as Go quotes it.
type drafter struct {
	strings.Builder
	yaml   bool
	indent string
}

func (d *drafter) line(format string, args ...any) {
	d.WriteString(strings.TrimRight(d.indent+fmt.Sprintf(format, args...), " ") + "\n")
}

func (d *drafter) pair(key, value string) string {
	if d.yaml {
		return key + ": " + value
	}
	return key + " = " + value
}

// entry writes a key with its value or, if it has none, an example as a comment.
func (d *drafter) entry(key, value, example string) {
	if value != "" && value != `""` {
		d.line("%s", d.pair(key, value))
	} else if example != "" {
		d.line("# %s", d.pair(key, example))
	}
}

// Draft returns a commented file that describes the cluster, in the format that the path's ending names.
func Draft(path string, cluster Cluster) (string, error) {
	if err := checkFormat(path); err != nil {
		return "", err
	}
	d := &drafter{yaml: format(path) != "hcl"}
	d.line("# scaler's settings for this directory. A pool is one kind of node; each task goes to a pool")
	d.line("# that it fits, and only those pools grow. Delete the ones that you may not or need not use.")
	d.line("")
	d.line("# The most nodes to hold at once, in all pools together.")
	d.entry("max_nodes", strconv.Itoa(cluster.MaxNodes), "")
	if first := cluster.Pools[0]; first.Scheduler != schedulers.Local {
		d.entry("account", strconv.Quote(first.Account), `"my-project"`)
	}
	if d.yaml {
		d.line("\npools:")
	}
	for _, pool := range cluster.Pools {
		d.pool(pool)
	}
	return d.String(), nil
}

func (d *drafter) pool(p Pool) {
	if d.yaml {
		d.line("  %q:", p.Name)
		d.indent = "    "
	} else {
		d.line("\npool %q {", p.Name)
		d.indent = "  "
	}
	number := func(n int) string { return strings.TrimPrefix(strconv.Itoa(n), "0") }
	d.entry("scheduler", strconv.Quote(p.Scheduler), "")
	d.entry("partition", strconv.Quote(p.Partition), "")
	d.entry("cpus", number(p.CPUs), "")
	if p.Mem > 0 {
		d.entry("mem", strconv.Quote(units.ExactSize(p.Mem)), "")
	}
	if p.GPUs != nil {
		d.entry("gpus", strconv.Itoa(*p.GPUs), "")
	}
	if p.Walltime > 0 {
		d.entry("walltime", strconv.Quote(units.FormatDuration(p.Walltime)), "")
	}
	d.entry("max_nodes", number(p.MaxNodes), "")
	var args, labels []string
	for _, arg := range p.SubmitArgs {
		args = append(args, strconv.Quote(arg))
	}
	for _, key := range slices.Sorted(maps.Keys(p.Labels)) {
		labels = append(labels, d.pair(key, strconv.Quote(p.Labels[key])))
	}
	if args != nil {
		d.entry("submit_args", "["+strings.Join(args, ", ")+"]", "")
	}
	if labels != nil {
		d.entry("labels", "{ "+strings.Join(labels, ", ")+" }", "")
	}
	d.entry("setup", "", `["module load gcc"]`)
	if d.indent = ""; !d.yaml {
		d.line("}")
	}
}
