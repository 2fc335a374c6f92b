package lsf

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"

	"scaler/adapters"
)

func nodes() (list []adapters.Node) {
	for pair := range slices.Chunk(strings.Fields(os.Getenv("LSB_MCPU_HOSTS")), 2) {
		i := slices.IndexFunc(list, func(node adapters.Node) bool { return node.Host == pair[0] })
		if i < 0 {
			i, list = len(list), append(list, adapters.Node{Host: pair[0], Index: len(list)})
		}
		list[i].CPUs += adapters.Number(pair[len(pair)-1])
	}
	return list
}

// Grant implements adapters.Insider.
func (*Adapter) Grant() adapters.Grant {
	grant := adapters.Grant{JobID: os.Getenv("LSB_JOBID")}
	for _, node := range nodes() {
		if node.IsHere() {
			grant.CPUs = node.CPUs
		}
	}
	return grant
}

var started = regexp.MustCompile(`(?m)^\w{3} (\w{3} +\d+ \d\d:\d\d:\d\d)(?: \d{4})?: .*Started`)

// Allocation implements adapters.Insider.
func (a *Adapter) Allocation(ctx context.Context) (adapters.Allocation, error) {
	allocation := adapters.Allocation{Nodes: nodes()}
	if allocation.Nodes == nil {
		return allocation, errors.New("LSB_MCPU_HOSTS names no host")
	}
	lines, _ := a.runner.Run(ctx, "bjobs", "-UF", a.Grant().JobID) // it can do without an end
	text, now := strings.Join(lines, "\n"), time.Now()
	if m := started.FindStringSubmatch(text); m != nil && runLimit(text) > 0 {
		start, _ := time.ParseInLocation(time.Stamp, m[1], time.Local) // the pattern has checked it
		if start = start.AddDate(now.Year(), 0, 0); start.After(now.AddDate(0, 0, 1)) {
			start = start.AddDate(-1, 0, 0)
		}
		allocation.End = start.Add(runLimit(text))
	}
	return allocation, nil
}

// Launch implements adapters.Insider. volclava has no blaunch.
func (*Adapter) Launch(node adapters.Node, script string) []string {
	if node.IsHere() {
		return []string{"/bin/sh", script}
	} else if _, err := exec.LookPath("blaunch"); err != nil {
		return []string{"lsrun", "-m", node.Host, "/bin/sh", script}
	}
	return []string{"blaunch", "-n", "-z", node.Host, "/bin/sh", script}
}
