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
	stop    func()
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
			Obey: func(_ context.Context, order wire.Order, _ *ledger.Reader) error { orders <- order; return nil },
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
					part.Results = append(part.Results, sweep.Result{Task: task.Position, Attempt: task.Attempt, Runtime: p.runtime})
				}
				report.Leases, leases, tasks = append(report.Leases, part), append(leases, part.Lease), tasks+len(part.Results)
			}
		}
		if report.Pilot = line.Condition().ID; leases != nil && line.Report(ctx, report) == nil {
			line.Acknowledge(leases)
			p.done.Add(int64(tasks))
		}
	}
}

// rate resumes sweep 1, and returns the tasks a second until all are done or the time is up.
func (p *phantoms) rate(s *site, tasks int64, most time.Duration) (float64, error) {
	defer p.stop()
	began := time.Now()
	err := s.scaler("resume", "1")
	for err == nil && p.done.Load() < tasks && time.Since(began) < most {
		time.Sleep(5 * time.Millisecond)
	}
	return float64(p.done.Load()) / time.Since(began).Seconds(), err
}
