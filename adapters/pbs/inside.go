package pbs

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"scaler/adapters"
)

// Grant implements adapters.Insider.
func (*Adapter) Grant() adapters.Grant {
	return adapters.Grant{JobID: os.Getenv("PBS_JOBID"), CPUs: cmp.Or(adapters.Variable("PBS_NUM_PPN"), adapters.Variable("NCPUS"))}
}

// chunk matches a part of OpenPBS's exec_host, such as node1/0*4.
var chunk = regexp.MustCompile(`([^/+]+)/\d+\*(\d+)`)

// Allocation implements adapters.Insider. Torque lists a host once for each core, and OpenPBS for each MPI process.
func (a *Adapter) Allocation(ctx context.Context) (allocation adapters.Allocation, err error) {
	text, err := os.ReadFile(os.Getenv("PBS_NODEFILE"))
	if err != nil {
		return allocation, fmt.Errorf("reading PBS_NODEFILE: %w", err)
	}
	found, _ := a.qstat(ctx, "", a.Grant().JobID) // not every site lets its nodes ask
	job := append(found, record{})[0].values
	booked, lines, total := map[string]int{}, strings.Fields(string(text)), 0
	for _, m := range chunk.FindAllStringSubmatch(job["exec_host"], -1) {
		booked[adapters.ShortHost(m[1])] += adapters.Number(m[2])
	}
	for i, host := range lines {
		if slices.Index(lines, host) == i {
			listed := len(lines) - len(slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return line == host }))
			node := adapters.Node{Host: host, Index: i, CPUs: cmp.Or(booked[adapters.ShortHost(host)], max(listed, adapters.Variable("NCPUS")))}
			allocation.Nodes, total = append(allocation.Nodes, node), total+node.CPUs
		}
	}
	for i, node := range allocation.Nodes {
		allocation.Nodes[i].Memory = size(job["Resource_List.mem"]) * int64(node.CPUs) / int64(total) &^ (1<<20 - 1)
	}
	if limit := duration(job["Resource_List.walltime"]); limit > 0 {
		allocation.End = startOf(job).Add(limit)
	} else if info, err := os.Stat(os.Getenv("PBS_NODEFILE")); err == nil && adapters.Variable("PBS_WALLTIME") > 0 { // Torque writes it as the job starts
		allocation.End = info.ModTime().Add(duration(os.Getenv("PBS_WALLTIME")))
	}
	return allocation, nil
}

// startOf prefers a time stamp, as the time used is brought up to date only now and then.
func startOf(job map[string]string) time.Time {
	if start, err := time.ParseInLocation(time.ANSIC, cmp.Or(job["stime"], job["start_time"]), time.Local); err == nil {
		return start
	}
	return time.Now().Add(-duration(job["resources_used.walltime"]))
}

// Launch implements adapters.Insider.
func (*Adapter) Launch(node adapters.Node, script string) []string {
	if node.IsHere() {
		return []string{"/bin/sh", script}
	}
	return []string{"pbsdsh", "-n", strconv.Itoa(node.Index), "--", "/bin/sh", script}
}
