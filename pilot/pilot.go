// Package pilot is the agent on a node. It pulls leases from the server, runs their tasks and
// reports how they ended. It outlives the server: tasks carry on, and results wait for the next one.
//
// An order goes from link to runner, which runs each attempt on a slot. Output and results go through
// the outbox to the sender, and from there to the server or the spool.
package pilot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	lru "github.com/hashicorp/golang-lru/v2"

	"scaler/internal/machine"
	"scaler/pilot/link"
	"scaler/pilot/process"
	"scaler/queue/ledger"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

const (
	// firstPatience is how long a pilot tries to reach a server that it has never reached.
	firstPatience = 30 * time.Second
	// idlePatience is how long a pilot with nothing to do waits for a server to come back.
	idlePatience = 5 * time.Minute
	// stopGrace bounds the grace of interrupted tasks.
	stopGrace = 10 * time.Second
	// preemptionGrace is longer, as the scheduler sets the real bound.
	preemptionGrace = time.Hour
	// farewell is how long a pilot whose tasks have ended waits for the server to take its last
	// report. Whatever is unsent by then goes to the spool.
	farewell = 3 * time.Second
	// gcPercent is high since a pilot holds little, and every collection takes its time from tasks.
	gcPercent = 300
)

// Config says what a pilot has been granted, and where its server's files are.
type Config struct {
	ID string // empty for a pilot started by hand
	// Size is what it offers. It has that many of GPUs.
	Size sweep.Size
	GPUs machine.GPUs
	// Pretends says that it shares the machine with other pilots, and stands for a node of its own.
	Pretends bool
	// BeforeSetup is its environment before the pool's setup ran, or nil if there was none.
	BeforeSetup []string
	// IsJobVariable reports whether a variable describes a batch job.
	IsJobVariable func(name string) bool
	End           time.Time // when its job will be killed; zero for never
	AccessFile    string
	SpoolFile     func(pilot string) string
	Log           hclog.Logger
}

type pilot struct {
	Config
	link      *link.Link
	runner    *runner
	sender    *sender
	launchers *lru.Cache[uint64, *launcher]
}

// Run runs a pilot until it is told to leave, its time is up, or the server is gone for good. It
// takes over the process's signals and children, and must be called from the main goroutine.
func Run(config Config) error {
	p, err := newPilot(config)
	if err != nil {
		return err
	}
	// A slot holds a processor while it forks, which must not stall the others or the link.
	runtime.GOMAXPROCS(min(config.Size.CPUs, runtime.NumCPU()) + 2)

	debug.SetGCPercent(gcPercent)
	ctx, hangUp := context.WithCancelCause(context.Background())
	giveUp := func(err error) {
		p.runner.interrupt(cause{ending: sweep.Interrupted, reason: "its pilot had to leave"})
		hangUp(err)
	}
	var background sync.WaitGroup
	background.Go(func() {
		if err := p.link.Run(ctx); err != nil {
			giveUp(err)
		}
	})
	background.Go(func() { p.runner.watch.run(ctx) })
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGCONT, syscall.SIGUSR1, syscall.SIGUSR2)
	background.Go(func() {
		p.supervise(signals, giveUp)
		p.runner.workers.makeWay(0, make([]byte, chunkBytes))
		p.sender.outbox.addLeaving()
		time.AfterFunc(farewell, func() { hangUp(nil) })
	})
	err = p.sender.run(ctx, giveUp)
	hangUp(nil)
	background.Wait()
	if cause := context.Cause(ctx); !errors.Is(cause, context.Canceled) {
		return errors.Join(cause, err)
	}
	return err
}

func newPilot(config Config) (*pilot, error) {
	node, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	family, err := process.NewFamily()
	if err != nil {
		return nil, err
	}
	census, err := process.NewCensus()
	if err != nil {
		return nil, err
	}
	outbox := newOutbox()
	p := &pilot{Config: config, runner: newRunner(newHardware(config.Size.CPUs, config.GPUs), family, outbox)}
	p.runner.watch = &watch{runner: p.runner, census: census, ceiling: min(cmp.Or(config.Size.Mem, math.MaxInt64), machine.Memory())}
	p.launchers, _ = lru.New[uint64, *launcher](64) // only a size below 1 fails
	if !config.End.IsZero() {
		p.runner.deadline = time.Now().Add(sweep.Life(time.Until(config.End)))
	}
	p.link = link.New(link.Config{
		AccessFile: config.AccessFile, Deadline: p.runner.deadline, Obey: p.obey, Log: config.Log,
		Offer: wire.JoinRequest{Pilot: config.ID, Node: node, Size: config.Size, Pretends: config.Pretends, Boot: machine.Age()},
	})
	p.sender = &sender{outbox: outbox, link: p.link, family: family, spoolFile: config.SpoolFile, log: config.Log}
	return p, nil
}

// supervise decides when the pilot's time is over, and returns once its last task has ended.
func (p *pilot) supervise(signals <-chan os.Signal, giveUp func(error)) {
	var walltime <-chan time.Time // by our own clock, as schedulers' signals come late or not at all
	if !p.End.IsZero() {
		walltime = time.After(time.Until(p.link.Deadline))
	}
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		select {
		case <-p.runner.drained:
			return
		case <-walltime:
			p.runner.interrupt(cause{sweep.OutOfTime, "its pilot reached its walltime", p.End.Sub(p.link.Deadline) / 2})
		case received := <-signals:
			// SLURM sends SIGCONT ahead of SIGTERM, and Grid Engine SIGUSR1 ahead of a suspension. SIGUSR2 is its last warning, and LSF's.
			if received == syscall.SIGCONT || received == syscall.SIGUSR1 {
				p.runner.warn()
				continue
			}
			p.Log.Info("stopping", "signal", received)
			p.runner.interrupt(cause{sweep.Interrupted, "its pilot's job was preempted or cancelled", preemptionGrace})
		case <-ticker.C:
			if err := p.checkPatience(); err != nil {
				giveUp(err)
			}
		}
	}
}

// checkPatience fails once there is no server and no work to do without one.
func (p *pilot) checkPatience() error {
	line := p.link.Condition()
	patience, since := idlePatience, line.DownSince
	if !line.HasJoined {
		patience = firstPatience
	}
	lastBusy, idle := p.runner.idleSince()
	if idle && lastBusy.After(since) {
		since = lastBusy
	}
	if line.Connected || (!idle && !p.sender.stuck.Load()) || time.Since(since) < patience {
		return nil
	}
	return fmt.Errorf("no server for %s: %w", patience, line.LastError)
}

func (p *pilot) obey(ctx context.Context, order wire.Order, reader *ledger.Reader) error {
	switch {
	case order.Lease != nil:
		launcher, err := p.launcher(ctx, order.Lease, reader)
		if err != nil {
			return err
		}
		p.runner.accept(order.Lease, launcher)
	case order.Kill != nil:
		p.runner.kill(order.Kill)
	case order.Drain:
		p.runner.drain()
	case order.Stop:
		p.runner.interrupt(cause{sweep.Interrupted, "stopped by `scaler down`", stopGrace})
	}
	return nil
}

func (p *pilot) launcher(ctx context.Context, lease *wire.Lease, reader *ledger.Reader) (*launcher, error) {
	if known, ok := p.launchers.Get(lease.Launch); ok {
		return known, nil
	}
	launch, err := reader.Launch(ctx, lease.Launch)
	if err != nil {
		return nil, err
	}
	here := site{pilot: p.link.Condition().ID, node: p.link.Offer.Node, own: variablesOf(os.Environ()), isJobs: p.IsJobVariable}
	if p.BeforeSetup != nil {
		here.beforeSetup = variablesOf(p.BeforeSetup)
	}
	made := newLauncher(launch, lease.Sweep, here)
	p.launchers.Add(lease.Launch, made)
	return made, nil
}
