package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"scaler/internal/statedir"
	"scaler/pilot/link"
	"scaler/queue/ledger"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

// phantoms are pilots that speak the real protocol, each over its own TLS connection, and run nothing.
type phantoms struct {
	// runtime is what they say that each task took. It is negative for tasks that never end.
	runtime time.Duration
	done    atomic.Int64
	links   []*link.Link
	// While gate is locked, no task ends. One in failEvery fails, unless that is zero, and with prints each prints a line.
	gate      sync.RWMutex
	failEvery atomic.Int64
	prints    atomic.Bool
	stop      func()
}

// haunt starts a server that requests no pilots, and joins it with n phantoms.
func (s *site) haunt(n int, size sweep.Size, runtime time.Duration) (*phantoms, error) {
	err := errors.Join(s.reset(), s.scaler("up", "--node-cpus=64", "--node-mem=256G", "--idle-timeout=1h"), s.scaler("pool", "pause", "local"))
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	p := &phantoms{runtime: runtime, stop: func() { cancel(); running.Wait() }}
	for i := range n {
		orders := make(chan wire.Order, 1024)
		line := link.New(link.Config{
			AccessFile: statedir.Dir(s.path("state")).AccessFile(), Offer: wire.JoinRequest{Node: fmt.Sprint("n", i), Size: size}, Log: hclog.NewNullLogger(),
			Obey: func(ctx context.Context, order wire.Order, _ *ledger.Reader) error {
				select {
				case orders <- order:
				case <-ctx.Done():
				}
				return nil
			},
		})
		p.links = append(p.links, line)
		running.Go(func() { _ = line.Run(ctx) })
		running.Go(func() { p.answer(ctx, line, orders) })
		<-line.Joined
	}
	return p, nil
}

func (p *phantoms) answer(ctx context.Context, line *link.Link, orders chan wire.Order) {
	for {
		var leases []int
		report, tasks := &wire.Report{}, 0
		for first := true; first || len(orders) > 0; first = false {
			select {
			case <-ctx.Done():
				return
			case order := <-orders:
				if order.Lease == nil || p.runtime < 0 {
					continue
				}
				part := &wire.LeaseReport{Lease: order.Lease.ID}
				for _, task := range order.Lease.Tasks {
					p.finish(task, part)
				}
				report.Leases, leases, tasks = append(report.Leases, part), append(leases, part.Lease), tasks+len(part.Results)
			}
		}
		p.gate.RLock()
		p.gate.RUnlock() //nolint:staticcheck // it only waits
		if report.Pilot = line.Condition().ID; leases != nil && line.Report(ctx, report) == nil {
			line.Acknowledge(leases)
			p.done.Add(int64(tasks))
		}
	}
}

func (p *phantoms) finish(task wire.Task, part *wire.LeaseReport) {
	result := sweep.Result{Task: task.Position, Attempt: task.Attempt, Runtime: p.runtime}
	if every := p.failEvery.Load(); every > 0 && int64(task.Position)%every == 99 && task.Attempt == 1 {
		result.Ending, result.Exit = sweep.Errored, 1
	}
	if part.Results = append(part.Results, result); p.prints.Load() {
		part.Output = append(part.Output, wire.Chunk{Task: task.Position, Stdout: fmt.Appendln(nil, "the result of task", task.Index)})
	}
}

// rateUntil returns the tasks a second from now until so many are done or the time is up.
func (p *phantoms) rateUntil(tasks int64, most time.Duration) float64 {
	began, before := time.Now(), p.done.Load()
	for p.done.Load() < tasks && time.Since(began) < most {
		time.Sleep(5 * time.Millisecond)
	}
	return float64(p.done.Load()-before) / time.Since(began).Seconds()
}

// awaitRejoin waits until every phantom has joined once more.
func (p *phantoms) awaitRejoin() error {
	timeout := time.After(2 * time.Minute)
	for _, line := range p.links {
		select {
		case <-line.Joined:
		case <-timeout:
			return errors.New("not all pilots came back")
		}
	}
	return nil
}
