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
	"scaler/internal/statedir"
	"scaler/queue"
	"scaler/queue/wire"
)

// Options say how to run a server.
type Options struct {
	Dir    statedir.Dir
	Intent Intent
	Log    hclog.Logger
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

	broker *broker
	queue  *queue.Queue
	scaler *autoscaler.Autoscaler // nil in a reader
	// parts are the goroutines that run the queue and the autoscaler. When one ends, so does the server.
	parts []part
	ended chan struct{}

	// stays says that it runs until `down`, rather than until it has nothing to do.
	stays            bool
	greeted, closing bool
}

type part struct {
	stop   context.CancelFunc
	result chan error
}

// Run runs a server until it is shut down or has nothing left to do. If the context ends first, its
// pilots carry on and wait for the next server.
func Run(ctx context.Context, options Options) (err error) {
	if err := options.Dir.Create(); err != nil {
		return err
	}
	s := &server{Options: options, ended: make(chan struct{}, 3)}
	if s.lock, err = s.Dir.Claim(s.Intent.Purpose == Read, s.Intent.TakeOver); err != nil {
		return err
	}
	_ = os.Remove(s.Dir.AccessFile()) // a server that crashed leaves one
	defer func() {
		err = cmp.Or(s.close(), err)
		err = cmp.Or(err, s.lock.Release(err))
	}()
	if err := s.open(ctx); err != nil {
		return err
	}
	welcome, err := s.settle(ctx, s.Intent, false)
	if err != nil {
		return err
	}
	if welcome.DownFirst {
		s.Ready(welcome)
		return nil
	}
	requests, err := s.answer()
	if err != nil {
		return err
	}
	s.Ready(welcome)
	return s.serve(ctx, requests)
}

// open starts NATS and the queue.
func (s *server) open(ctx context.Context) (err error) {
	s.info = wire.Server{PID: s.lock.PID, Host: s.lock.Host, Since: time.Now()}
	if last := s.lock.Last; s.lock.Reader {
		s.info.Down, s.info.Since, s.info.Trouble = true, last.Time, last.Error
		if last.Crashed {
			s.info.Trouble = "it was killed"
		}
	}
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
	if s.broker, err = startBroker(s.Dir, s.identity, s.Log); err != nil {
		return err
	}
	s.queue, err = queue.Open(ctx, queue.Options{
		Conn: s.broker.conn, MarkFile: s.Dir.MarkFile(), SpoolFile: s.Dir.SpoolFile, ObjectsDir: s.Dir.Objects(""), OtherFiles: s.Dir.OtherFiles,
		Server: s.info, Log: s.Log.Named("queue"),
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
	go func() {
		p.result <- run(ctx)
		s.ended <- struct{}{}
	}()
}

// answer starts answering clients and, unless this is a reader, running tasks.
func (s *server) answer() (requests <-chan func(context.Context), err error) {
	network := s.setup.cluster.Network
	if s.lock.Reader {
		network = configs.Network{}
	} else if err := s.startWorking(); err != nil {
		return nil, err
	}
	if requests, err = s.subscribe(); err != nil {
		return nil, err
	}
	if err := errors.Join(s.queue.ServeClients(), s.broker.conn.Flush()); err != nil {
		return nil, err
	}
	listening, err := chooseEndpoint(network, s.lock.Reader || s.setup.onlyLocal())
	if err == nil {
		listening, err = s.broker.listen(listening)
	}
	if err != nil {
		return nil, err
	}
	access := wire.Access{
		Protocol: wire.Protocol, Host: s.info.Host, PID: s.info.PID, Certificate: s.identity.Certificate, Token: s.identity.Token,
	}
	if access.Addresses, err = addresses(listening, network.Advertise, s.info.Host); err != nil {
		return nil, err
	}
	if err := statedir.WriteJSON(s.Dir.AccessFile(), access); err != nil {
		return nil, err
	}
	if !s.lock.Reader {
		s.Log.Info("server up", "pid", s.info.PID, "address", listening, "setup", s.setup.String())
		s.startPart(s.scaler.Run)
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
		Queue: s.queue, Policy: s.setup.policy, Log: s.Log.Named("autoscaler"), Adapters: byName, JobPrefix: "scaler-" + s.identity.ID + "-", Jobs: jobs,
	})
	return errors.Join(s.queue.ServePilots(s.setup.cluster.AckDeadline), s.broker.onDisconnect(s.queue.Disconnected))
}

// close stops the parts, the last first, and returns the error that began it all.
func (s *server) close() (err error) {
	if !s.lock.Lost() {
		_ = os.Remove(s.Dir.AccessFile()) // there is none if the start failed
	}
	for _, p := range slices.Backward(s.parts) {
		p.stop()
		err = cmp.Or(<-p.result, err)
	}
	if s.broker != nil {
		s.broker.stop()
	}
	return err
}
