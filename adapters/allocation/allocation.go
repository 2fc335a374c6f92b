// Package allocation runs pilots on the nodes of the batch job that this process is in, and submits
// nothing. Each of its jobs is a local process, such as srun, that lasts as long as its pilot.
package allocation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"scaler/adapters"
	"scaler/adapters/local"
	"scaler/internal/machine"
)

// hostVariable marks the process that stands for a node, so that a new server can tell which are taken.
const hostVariable = "SCALER_JOB_HOST"

// ErrOutside means that there is no job to use.
var ErrOutside = errors.New("this is not inside a SLURM, PBS or LSF job")

// Adapter is the adapter of the enclosing job.
type Adapter struct {
	local.Adapter
	job adapters.Insider

	mu    sync.Mutex
	found *adapters.Allocation
}

// New returns an adapter for the job, which is nil outside any. It can then still list and cancel.
func New(job adapters.Insider) *Adapter { return &Adapter{job: job} }

func (a *Adapter) allocation(ctx context.Context) (adapters.Allocation, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.job == nil {
		return adapters.Allocation{}, ErrOutside
	} else if a.found != nil {
		return *a.found, nil
	}
	found, err := a.job.Allocation(ctx)
	if err == nil {
		a.found = &found
	}
	return found, err
}

// Discover implements adapters.Adapter. Every node is taken to have as many GPUs as this one was granted.
func (a *Adapter) Discover(ctx context.Context) (types []adapters.NodeType, err error) {
	found, err := a.allocation(ctx)
	gpus := machine.FindGPUs()
	if !gpus.Granted {
		gpus.Devices = nil
	}
	for _, node := range found.Nodes {
		types = adapters.AddNodes(types, adapters.NodeType{
			Partition: "allocation", Default: true, Nodes: 1, CPUs: node.CPUs, Memory: node.Memory, GPUs: len(gpus.Devices), Until: found.End,
		})
	}
	return types, err
}

// owner is the part of a job's name that all jobs of its state directory share.
func owner(request adapters.Request) string {
	return request.Name[:strings.LastIndex(request.Name, "-")+1]
}

// vacant returns the smallest node that is large enough, and has no pilot of ours.
func (a *Adapter) vacant(ctx context.Context, request adapters.Request) (adapters.Node, error) {
	found, err := a.allocation(ctx)
	if err != nil {
		return adapters.Node{}, fmt.Errorf("%w: %w", adapters.ErrRejected, err)
	}
	taken := local.Values(hostVariable)
	nodes := slices.DeleteFunc(slices.Clone(found.Nodes), func(node adapters.Node) bool {
		excluded := func(host string) bool { return adapters.ShortHost(host) == adapters.ShortHost(node.Host) }
		return node.CPUs < request.CPUs || taken[owner(request)+node.Host] || slices.ContainsFunc(request.Exclude, excluded)
	})
	if len(nodes) == 0 {
		return adapters.Node{}, fmt.Errorf("%w: every usable node of this job has a pilot", adapters.ErrLimit)
	}
	return slices.MinFunc(nodes, func(x, y adapters.Node) int { return x.CPUs - y.CPUs }), nil
}

// Prepare implements adapters.Adapter.
func (a *Adapter) Prepare(ctx context.Context, request adapters.Request) (adapters.Call, error) {
	node, err := a.vacant(ctx, request)
	if err != nil {
		return adapters.Call{}, err
	}
	return adapters.Call{Argv: a.job.Launch(node, adapters.ScriptFile(request.Log)), Stdin: adapters.Script(request)}, nil
}

// Submit implements adapters.Adapter.
func (a *Adapter) Submit(ctx context.Context, request adapters.Request) (string, error) {
	node, err := a.vacant(ctx, request)
	if err == nil {
		err = adapters.WriteScript(request)
	}
	if err != nil {
		return "", err
	}
	return local.Start(request, a.job.Launch(node, adapters.ScriptFile(request.Log)), hostVariable+"="+owner(request)+node.Host)
}
