package lsf

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"scaler/adapters"
)

var (
	defaultQueue = regexp.MustCompile(`DEFAULT_QUEUE = (\S+)`)
	// openQueue matches the statistics of an open queue, with its limit on a user's slots.
	openQueue = regexp.MustCompile(`Open:\S+ +\S+ +(\S+)`)
	hostsLine = regexp.MustCompile(`(?m)^HOSTS: +(.*)$`)
	// hostName leaves out a group's slash and a preference, as in rack1/+2.
	hostName = regexp.MustCompile(`(?:^| )([\w.-]+)`)
	columns  = regexp.MustCompile(` {2,}`)
	sizeForm = regexp.MustCompile(`^([\d.]+) ?([KMGT])`)
	minutes  = regexp.MustCompile(`^([\d.]+) min`)
)

func size(text string) int64 {
	m := sizeForm.FindStringSubmatch(text)
	if m == nil {
		return 0
	}
	amount, _ := strconv.ParseFloat(m[1], 64)
	return int64(amount*float64(unit(m[2]))) &^ (1<<20 - 1)
}

// limit returns what stands under a heading in bqueues -l or bjobs -l. A maximum comes after a default.
func limit(text, name string) (value string) {
	lines := strings.Split(text, "\n")
	for i, line := range lines[:len(lines)-1] {
		if column, values := slices.Index(strings.Fields(line), name), columns.Split(lines[i+1], -1); column >= 0 && column < len(values) {
			value = values[column]
		}
	}
	return value
}

func runLimit(text string) time.Duration {
	m := minutes.FindStringSubmatch(limit(text, "RUNLIMIT"))
	if m == nil {
		return 0
	}
	amount, _ := strconv.ParseFloat(m[1], 64)
	return time.Duration(amount) * time.Minute
}

// Discover implements adapters.Adapter. It leaves out queues that are closed, or closed to this user.
func (a *Adapter) Discover(ctx context.Context) (types []adapters.NodeType, err error) {
	site, err := a.site(ctx)
	if err != nil {
		return nil, err
	}
	queues, queuesErr := a.runner.Run(ctx, append([]string{"bqueues", "-l"}, adapters.Option("-u", adapters.UserName())...)...)
	machines, err := a.runner.Run(ctx, "lshosts", "-w")
	if err = cmp.Or(queuesErr, err); err != nil {
		return nil, err
	}
	byHost := map[string]adapters.NodeType{}
	for _, line := range machines {
		if words := strings.Fields(line); len(words) > 5 {
			byHost[words[0]] = adapters.NodeType{Nodes: 1, CPUs: adapters.Number(words[4]), Memory: adapters.Usable(size(words[5]))}
		}
	}
	known := map[string][]adapters.NodeType{} // by what a queue says under HOSTS
	for _, queue := range strings.Split("\n"+strings.Join(queues, "\n"), "\nQUEUE: ")[1:] {
		name, _, _ := strings.Cut(queue, "\n")
		open, hosts := openQueue.FindStringSubmatch(queue), hostsLine.FindStringSubmatch(queue)
		if open == nil || hosts == nil {
			continue
		}
		if known[hosts[1]] == nil {
			known[hosts[1]] = a.hosts(ctx, hosts[1], byHost)
		}
		slots := strings.Fields("0 " + cmp.Or(limit(queue, "TASKLIMIT"), limit(queue, "PROCLIMIT")))
		for _, node := range known[hosts[1]] {
			node = node.Within(adapters.Number(slots[len(slots)-1]), size(limit(queue, "MEMLIMIT"))).Within(adapters.Number(open[1]), 0)
			node.Partition, node.TimeLimit = name, runLimit(queue)
			node.Default = slices.Index(defaultQueue.FindStringSubmatch(site.parameters), name) == 1
			types = adapters.AddNodes(types, node)
		}
	}
	if types == nil {
		return nil, errors.New("bqueues and bhosts list no open queue with hosts in it")
	}
	return types, nil
}

// hosts returns the machines that a queue names, with their job slots for cores.
func (a *Adapter) hosts(ctx context.Context, named string, byHost map[string]adapters.NodeType) (nodes []adapters.NodeType) {
	argv := []string{"bhosts", "-w"}
	if !strings.HasPrefix(named, "all") {
		for _, m := range hostName.FindAllStringSubmatch(named, -1) {
			argv = append(argv, m[1])
		}
	}
	lines, _ := a.runner.Run(ctx, slices.DeleteFunc(argv, func(name string) bool { return name == "others" })...) // a queue that only forwards has none
	for _, line := range lines {
		if words := strings.Fields(line); len(words) > 3 && byHost[words[0]].Nodes > 0 {
			node := byHost[words[0]]
			if words[3] != "-" {
				node.CPUs = adapters.Number(words[3])
			}
			nodes = append(nodes, node)
		}
	}
	return nodes
}
