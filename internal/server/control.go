package server

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"time"

	"scaler/internal/statedir"
	"scaler/queue/state"
	"scaler/queue/wire"
)

const (
	idleCheck = 500 * time.Millisecond
	// greetingWait is how long a server waits for the command that started it.
	greetingWait = 10 * time.Second
)

// subscribe returns the requests that concern the server itself, for serve to run one at a time.
func (s *server) subscribe() (<-chan func(context.Context), error) {
	requests := make(chan func(context.Context), 64)
	return requests, errors.Join(
		hello.Serve(s.broker.conn, func(intent Intent, respond func(Welcome, error)) {
			requests <- func(ctx context.Context) { respond(s.greet(ctx, intent)) }
		}),
		goodbye.Serve(s.broker.conn, func(_ wire.None, respond func(bool, error)) {
			requests <- func(context.Context) { respond(s.leaveIfIdle(1), nil) }
		}),
		down.Serve(s.broker.conn, func(drain bool, respond func(wire.None, error)) {
			requests <- func(context.Context) { respond(wire.None{}, s.down(drain)) }
		}),
	)
}

func (s *server) serve(ctx context.Context, requests <-chan func(context.Context)) error {
	started := time.Now()
	ticker := time.NewTicker(idleCheck)
	defer ticker.Stop()
	for !s.closing || s.scaler != nil {
		select {
		case <-ctx.Done():
			s.Log.Info("server stopping; its pilots carry on")
			return nil
		case <-s.ended:
			s.Log.Info("server down")
			return nil
		case request := <-requests:
			request(ctx)
		case <-s.Interrupt:
			if err := s.down(false); err != nil {
				return err
			}
		case <-ticker.C:
			if s.lock.Lost() {
				return errors.New("the state directory was deleted, or taken over by another server")
			}
			if s.greeted || time.Since(started) > greetingWait {
				s.leaveIfIdle(0)
			}
		}
	}
	return nil
}

func (s *server) greet(ctx context.Context, intent Intent) (Welcome, error) {
	s.greeted = true
	switch {
	case intent.Purpose == Read || (intent.Purpose == Down && !s.lock.Reader):
		return Welcome{Server: s.info, Setup: s.setup.String()}, nil
	case s.lock.Reader:
		s.closing, s.lock.Promised = true, true // to make way for a real server, which the reader's clients will find
	}
	if s.closing {
		return Welcome{}, wire.ErrClosing
	}
	return s.settle(ctx, intent, true)
}

// settle puts into effect the setup that an intent calls for.
func (s *server) settle(ctx context.Context, intent Intent, live bool) (Welcome, error) {
	at := situation{last: s.setup, live: live}
	var spent float64
	if err := s.queue.Do(func(st *state.State) { at.hasWork, at.hasJob, spent = st.HasWork(), st.HasPilots(), st.Spent() }); err != nil {
		return Welcome{}, err
	}
	resolved, err := resolve(ctx, intent, at)
	if err != nil {
		return Welcome{}, err
	}
	pools := resolved.policy.Cluster()
	move := func() {}
	if resolved.replaces {
		var misfit error
		if err := s.queue.Do(func(st *state.State) { move, misfit = st.PlanMove(pools) }); err != nil || misfit != nil {
			return Welcome{}, cmp.Or(err, misfit)
		}
	}
	if resolved.downFirst {
		return Welcome{DownFirst: true}, nil
	}
	resolved.countBudgetFrom(s.setup, spent)
	resolved.Standing = resolved.Standing || intent.Purpose == Up
	s.stays = s.stays || intent.Purpose == Up
	if err := s.save(resolved.setup); err != nil {
		return Welcome{}, err
	}
	if live && intent.Purpose == Up { // first, or a pool that is forgiven would be paused again under the old budget
		s.scaler.SetPolicy(resolved.policy)
	}
	err = s.queue.Do(func(st *state.State) {
		st.Disk().Budget = resolved.cluster.MaxDisk
		if !live {
			st.SetCluster(pools)
			move()
		}
		if intent.Purpose == Up {
			st.WakeSweeps()
		}
		if intent.Purpose == Up || (intent.Purpose == Work && !live) {
			st.ForgivePools()
		}
		if intent.Purpose == Down {
			st.StopSweeps()
		}
	})
	return Welcome{Server: s.info, Setup: resolved.String(), Cores: resolved.mostCores(), Note: resolved.note, Started: !live}, err
}

func (s *server) save(next setup) error {
	if !reflect.DeepEqual(s.setup, &next) {
		if err := statedir.WriteJSON(s.Dir.SettingsFile(), next); err != nil {
			return err
		}
		s.setup = &next
	}
	return nil
}

// leaveIfIdle starts the exit of a server that was started for a job that is now done, provided that
// it has no more than the given number of clients. It reports whether the server is leaving.
func (s *server) leaveIfIdle(clients int) bool {
	if s.stays || s.closing {
		return s.closing && !s.stays
	}
	err := s.queue.Do(func(st *state.State) {
		if s.closing = (s.lock.Reader || st.Idle()) && s.broker.clients() <= clients; s.closing {
			st.Close()
		}
	})
	if err == nil && s.closing && s.scaler != nil {
		s.scaler.Shutdown(false)
	}
	return s.closing
}

func (s *server) down(drain bool) error {
	s.closing, s.stays = true, true // so that no other client waits for it
	if s.scaler == nil {
		return nil
	}
	err := s.queue.Do(func(st *state.State) {
		st.StopSweeps()
		st.Close()
	})
	next := *s.setup
	next.Standing = false
	if err := s.save(next); err != nil { // a full disk must not keep jobs running
		s.Log.Warn("cannot save the settings", "error", err)
	}
	s.scaler.Shutdown(drain)
	return err
}
