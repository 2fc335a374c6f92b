package pbs

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"

	"scaler/adapters"
)

// host is a machine, which OpenPBS may list as several virtual nodes.
type host struct {
	name string
	adapters.NodeType
	// queue is the only one that may use it, and tags are what queues can ask for.
	queue string
	tags  []string
}

var physicalMemory = regexp.MustCompile(`physmem=(\w+)`)

func hostsOf(nodes []record) (hosts []host) {
	for _, node := range nodes {
		v := node.values
		name := cmp.Or(v["resources_available.host"], node.name)
		if len(hosts) == 0 || hosts[len(hosts)-1].name != name {
			hosts = append(hosts, host{name: name, NodeType: adapters.NodeType{Nodes: 1}})
		}
		h := &hosts[len(hosts)-1]
		h.CPUs += adapters.Number(cmp.Or(v["resources_available.ncpus"], v["np"]))
		h.GPUs += adapters.Number(cmp.Or(v["resources_available.ngpus"], v["gpus"]))
		if h.Memory += size(v["resources_available.mem"]); physicalMemory.MatchString(v["status"]) {
			h.Memory = adapters.Usable(size(physicalMemory.FindStringSubmatch(v["status"])[1]))
		}
		h.queue = cmp.Or(v["queue"], h.queue)
		h.tags = append(h.tags, strings.Split(v["properties"]+","+v["resources_available.Qlist"]+","+v["resources_available.qlist"], ",")...)
	}
	return hosts
}

// Discover implements adapters.Adapter. It leaves out queues that are closed, or closed to this user.
func (a *Adapter) Discover(ctx context.Context) (types []adapters.NodeType, err error) {
	servers, err := a.qstat(ctx, "-B")
	if err != nil {
		return nil, err
	}
	queues, queuesErr := a.qstat(ctx, "-Q")
	lines, err := a.runner.Run(ctx, "pbsnodes", "-a")
	if err = cmp.Or(queuesErr, err); err != nil {
		return nil, err
	}
	server, hosts := append(servers, record{})[0], hostsOf(records(lines))
	for _, queue := range queues {
		if !isOpen(queue) {
			continue
		}
		runner := queue // the queue that runs its jobs
		destination, _, _ := strings.Cut(queue.values["route_destinations"], ",")
		if i := slices.IndexFunc(queues, func(q record) bool { return q.name == destination }); i >= 0 {
			runner = queues[i]
		}
		limit := func(name string) string {
			return cmp.Or(queue.values["resources_max."+name], runner.values["resources_max."+name], server.values["resources_max."+name])
		}
		for _, h := range hostsFor(runner, hosts) {
			node := h.Within(adapters.Number(limit("ncpus")), size(limit("mem")))
			node.Partition, node.Default, node.TimeLimit = queue.name, queue.name == server.values["default_queue"], duration(limit("walltime"))
			types = adapters.AddNodes(types, node)
		}
	}
	if types == nil {
		return nil, errors.New("qstat and pbsnodes list no open queue with nodes in it")
	}
	return types, nil
}

func isOpen(queue record) bool {
	v := queue.values
	listed := slices.ContainsFunc(strings.Split(v["acl_users"], ","), func(entry string) bool {
		name, _, _ := strings.Cut(strings.TrimPrefix(entry, "+"), "@")
		return name == adapters.UserName() || name == "*"
	})
	return v["enabled"] == "True" && v["from_route_only"] != "True" && (v["acl_user_enable"] != "True" || listed)
}

func hostsFor(queue record, hosts []host) []host {
	tag := cmp.Or(queue.values["resources_default.neednodes"], queue.values["default_chunk.Qlist"], queue.values["default_chunk.qlist"])
	owner := ""
	if slices.ContainsFunc(hosts, func(h host) bool { return h.queue == queue.name }) {
		owner = queue.name
	}
	return slices.DeleteFunc(slices.Clone(hosts), func(h host) bool { return h.queue != owner || tag != "" && !slices.Contains(h.tags, tag) })
}
