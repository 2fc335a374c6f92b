// Package server assembles NATS, the queue and the autoscaler into the one process that owns a state
// directory, and lets commands find or start that process.
package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"scaler/adapters"
	"scaler/autoscaler"
	"scaler/configs"
	"scaler/internal/dashboard"
	"scaler/internal/statedir"
	"scaler/queue"
	"scaler/queue/ledger"
	"scaler/queue/state"
	"scaler/queue/wire"
)

// Options say how to run a server.
type Options struct {
	Dir    statedir.Dir
	Intent Intent
	Log    hclog.Logger
	// Logging is how Log was made, for a successor to do alike.
	Logging configs.Logging
	// Ready is called once, unless Run fails before the server answers.
	Ready func(Welcome)
	// Interrupt asks for a `down`.
	Interrupt <-chan os.Signal
}

type server struct {
	Options
	lock     *statedir.Lock
	identity statedir.Identity
	info     wire.Server
	setup    *setup // nil until a server has run in the directory
	cluster  wire.External
	web      *dashboard.Site
	// listening is kept from term to term, as a full disk would not take a new access file.
	listening endpoint
	// stays says that it runs until `down`, rather than until it has nothing to do.
	stays                    bool
	ready, greeted, diskFull bool
	term
}

// term is a stretch of a server's life with one role.
type term struct {
	role   role
	broker broker
	queue  *queue.Queue
	scaler *autoscaler.Autoscaler // only a worker has one
	keeper *jobKeeper             // nil unless the server runs in jobs
	// parts are the goroutines that run the queue and the autoscaler. When one ends, so does the term.
	parts       []part
	ended       chan struct{}
	roomChecked time.Time
	closing     bool
}

// worthASnapshot is how long a server must have run to end with one, which damage at rest then cannot undo.
const worthASnapshot = 10 * time.Second

type part struct {
	stop   context.CancelFunc
	result chan error
}

// Run runs a server until it is shut down or has nothing left to do. If the context ends first, its
// pilots carry on and wait for the next server.
func Run(ctx context.Context, options Options) (err error) {
	defer func() { err = explainFull(err) }()
	if err := options.Dir.Create(); err != nil {
		return err
	}
	s := &server{Options: options}
	if s.Intent.Purpose == Resume {
		savedSetup(s.Dir).restoreEnvironment()
	}
	if s.lock, err = s.claim(ctx); errors.Is(err, errDismissed) {
		return nil
	} else if err != nil {
		return err
	}
	_ = os.Remove(s.Dir.AccessFile()) // a server that crashed leaves one
	for err = s.runTerm(ctx); s.survives(ctx, err); {
		err = s.runTerm(ctx)
	}
	if s.closeWeb(); !s.lock.Lost() {
		_ = os.Remove(s.Dir.AccessFile()) // there is none if the start failed
	}
	return cmp.Or(err, s.lock.Release(err, ctx.Err() != nil))
}

func (s *server) runTerm(ctx context.Context) (err error) {
	s.term = term{role: s.role, ended: make(chan struct{}, 8), roomChecked: time.Now()}
	defer func() { err = s.close(err) }()
	if err := s.open(ctx); err != nil {
		return err
	}
	welcome, err := s.settle(ctx, s.Intent, false)
	if err != nil {
		return err
	} else if welcome.DownFirst {
		s.tell(welcome)
		return nil
	}
	if err := cmp.Or(s.chooseRole(), s.takeUpJobs(ctx, s.Intent)); err != nil {
		return err
	}
	requests, err := s.answer()
	if err == nil {
		err = s.openConfiguredWeb(ctx, s.Intent.Purpose)
	}
	if err != nil {
		return err
	}
	if s.Intent.Purpose == Up || s.Intent.Purpose == Work { // which it has met, for any later term
		s.Intent.Purpose = Continue
	}
	welcome.Server = s.info
	s.tell(welcome)
	return s.serve(ctx, requests)
}

// tell answers whoever started the server, once.
func (s *server) tell(welcome Welcome) {
	if !s.ready {
		s.ready = true
		s.Ready(welcome)
	}
}

func (s *server) jobPrefix() string { return "scaler-" + s.identity.ID + "-" }

func (s *server) storeOptions() ledger.Options {
	return ledger.Options{MarkFile: s.Dir.MarkFile(), Owner: s.identity.ID, Shared: s.cluster.URL != "", Replicas: s.cluster.Replicas}
}

// startBroker reads the directory's settings, which say where its queue is, and connects to that.
func (s *server) startBroker(ctx context.Context) (err error) {
	if s.identity, err = s.Dir.Identity(); err != nil {
		return err
	}
	if found, err := statedir.ReadJSON(s.Dir.SettingsFile(), &s.setup); err != nil {
		return err
	} else if found {
		if err := s.setup.derive(ctx); err != nil {
			return fmt.Errorf("%s is damaged: %w", s.Dir.SettingsFile(), err)
		}
	}
	if s.cluster, err = chooseQueue(s.setup, s.Intent.Choices); err != nil {
		return err
	}
	var started broker
	if s.cluster.URL != "" {
		started, err = connectExternal(s.cluster, s.lock.Epoch(), s.Log)
	} else {
		started, err = startEmbedded(s.Dir, s.identity, s.lock.Epoch(), s.Log)
	}
	if err == nil {
		s.broker = started
	}
	return err
}

// open starts NATS and the queue.
func (s *server) open(ctx context.Context) (err error) {
	if err := s.startBroker(ctx); err != nil {
		return err
	}
	broker := s.broker
	s.startPart(func(ctx context.Context) error {
		select {
		case <-ctx.Done():
			return nil
		case err := <-broker.failed():
			broker.connection().Close() // which ends the write that waits
			return err
		}
	})
	s.queue, err = queue.Open(ctx, queue.Options{
		Conn: broker.connection(), Store: s.storeOptions(), SpoolFile: s.Dir.SpoolFile, ObjectsDir: s.Dir.Objects(""), OtherFiles: s.Dir.OtherFiles, Log: s.Log.Named("queue"),
	})
	if err == nil {
		s.startPart(s.queue.Run)
	}
	return err
}

func (s *server) startPart(run func(context.Context) error) {
	ctx, stop := context.WithCancel(context.Background())
	p := part{stop: stop, result: make(chan error, 1)}
	s.parts = append(s.parts, p)
	go func(ended chan<- struct{}) {
		p.result <- run(ctx)
		ended <- struct{}{}
	}(s.ended)
}

// describe tells the queue who answers for it.
func (s *server) describe() error {
	s.info = wire.Server{PID: s.lock.PID, Host: s.lock.Host, Since: cmp.Or(s.info.Since, time.Now()), StandsIn: s.role == standIn}
	switch last := s.lock.Last; {
	case s.role == reader:
		if s.info.Down, s.info.Since, s.info.Trouble = true, last.Time, last.Error; last.Crashed {
			s.info.Trouble = "it was killed"
		}
	case s.role == standIn:
		if s.info.Trouble = s.keeper.Trouble; len(s.keeper.Jobs) > 0 {
			s.info.Job = s.keeper.Jobs[0].ID
		}
	case s.keeper != nil:
		s.info.Job = s.keeper.own.ID
	}
	return cmp.Or(s.queue.SetServer(s.info), s.queue.Do(func(st *state.State) { st.Disk().Exhausted = s.role == cramped }))
}

// answer starts answering clients and, if this is a worker, running tasks.
func (s *server) answer() (requests <-chan func(context.Context) error, err error) {
	if err := s.describe(); err != nil {
		return nil, err
	}
	network, private := s.setup.cluster.Network, s.setup.onlyLocal()
	if s.role == worker {
		err = s.startWorking()
	} else if s.lock.Reader && s.role == reader {
		network, private = configs.Network{}, true
	}
	requests, subscribeErr := s.subscribe()
	if err := cmp.Or(err, subscribeErr, s.queue.ServeClients(), s.broker.connection().Flush()); err != nil {
		return nil, err
	}
	if s.listening.port == 0 {
		if s.listening, err = chooseEndpoint(network, private || s.cluster.URL != ""); err != nil {
			return nil, err
		}
	}
	access := wire.Access{Protocol: wire.Protocol, Host: s.info.Host, PID: s.info.PID, Epoch: s.lock.Epoch()}
	if s.listening, err = s.broker.admit(&access, s.listening, network.Advertise); err != nil {
		return nil, err
	}
	if err := statedir.WriteJSON(s.Dir.AccessFile(), access); err != nil {
		return nil, err
	}
	if s.role == worker {
		s.Log.Info("server up", "pid", s.info.PID, "host", s.info.Host, "addresses", access.Addresses, "setup", s.setup.String())
		s.startPart(s.scaler.Run)
		s.startPart(func(ctx context.Context) error { return runHooks(ctx, s.queue, s.Dir, s.Log) })
	}
	if keeper := s.keeper; s.role == worker && s.Intent.Job != "" {
		s.startPart(func(ctx context.Context) error { keeper.keepSuccessor(ctx, s.Log); return nil })
	}
	return requests, nil
}

func (s *server) startWorking() error {
	jobs, err := NewJobs(s.Dir, s.Log.GetLevel())
	if err != nil {
		return err
	}
	byName := map[string]adapters.Adapter{}
	for _, pool := range s.setup.policy.Pools {
		byName[pool.Scheduler] = s.setup.Choices.Files.Dialects.New(pool.Scheduler)
	}
	s.scaler = autoscaler.New(autoscaler.Options{
		Queue: s.queue, Policy: s.setup.policy, Log: s.Log.Named("autoscaler"), Adapters: byName, JobPrefix: s.jobPrefix(), Jobs: jobs,
	})
	return errors.Join(s.queue.ServePilots(s.setup.cluster.AckDeadline), s.broker.onDisconnect(s.queue.Disconnected))
}

// close stops the parts, the last first, and returns the error that began it all.
func (s *server) close(cause error) (err error) {
	if cause == nil && s.scaler != nil && time.Since(s.info.Since) >= worthASnapshot && !s.lock.Lost() {
		_ = s.queue.Compact() // a queue that has stopped says why below
	}
	for _, p := range slices.Backward(s.parts) {
		p.stop()
		err = cmp.Or(<-p.result, err)
	}
	if s.broker != nil {
		s.broker.stop()
	}
	if s.keeper != nil && s.role == worker && s.closing && !s.lock.Lost() {
		err = cmp.Or(err, s.keeper.cancelOthers(context.Background()))
	}
	return cmp.Or(err, cause)
}
