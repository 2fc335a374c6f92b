package server

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"time"

	"scaler/internal/dashboard"
	"scaler/internal/statedir"
	"scaler/queue/state"
	"scaler/queue/wire"
)

const (
	idleCheck = 500 * time.Millisecond
	// greetingWait is how long a server waits for the command that started it.
	greetingWait = 10 * time.Second
)

// subscribe returns the requests that concern the server itself, for serve to run one at a time. An error from one ends the term.
func (s *server) subscribe() (<-chan func(context.Context) error, error) {
	requests, conn := make(chan func(context.Context) error, 64), s.broker.connection()
	return requests, errors.Join(
		hello.Serve(conn, func(intent Intent, respond func(Welcome, error)) {
			requests <- func(ctx context.Context) error {
				if intent.Purpose == Down && s.role == cramped {
					respond(Welcome{}, wire.ErrClosing)
					s.Dir.SpendReserve()
					s.diskFull, s.greeted, s.Intent.Purpose = false, false, Down
					return errNewRole
				}
				respond(s.greet(ctx, intent))
				return nil
			}
		}),
		goodbye.Serve(conn, func(_ wire.None, respond func(bool, error)) {
			requests <- func(ctx context.Context) error {
				respond(s.leaveIfIdle(ctx, 1), nil)
				return nil
			}
		}),
		OpenDashboard.Serve(conn, func(port int, respond func(dashboard.Address, error)) {
			requests <- func(ctx context.Context) error {
				respond(s.openWeb(ctx, port))
				return nil
			}
		}),
		down.Serve(conn, func(drain bool, respond func(wire.None, error)) {
			requests <- func(context.Context) error {
				respond(wire.None{}, s.down(drain))
				return nil
			}
		}),
	)
}

func (s *server) serve(ctx context.Context, requests <-chan func(context.Context) error) (err error) {
	started, walltime := time.Now(), s.walltimeOver()
	ticker := time.NewTicker(idleCheck)
	defer ticker.Stop()
	for err == nil && (!s.closing || s.scaler != nil) {
		select {
		case <-ctx.Done():
			s.Log.Info("server stopping; its pilots carry on")
			s.closing = false
			return nil
		case <-walltime:
			s.Log.Info("server at its walltime; its pilots carry on with the next")
			s.closing = false
			return nil
		case <-s.ended:
			if s.role == worker {
				s.Log.Info("server down")
			}
			return nil
		case request := <-requests:
			err = request(ctx)
		case <-s.Interrupt:
			err = s.down(false)
		case <-ticker.C:
			err = s.keepHouse(ctx, s.greeted || s.Intent.Job != "" || time.Since(started) > greetingWait)
		}
	}
	return err
}

func (s *server) keepHouse(ctx context.Context, mayLeave bool) error {
	switch {
	case s.lock.Lost():
		return errors.New("the state directory was deleted, or taken over by another server")
	case s.role == cramped:
		return s.lookForRoom()
	case s.role == worker:
		tuneCollector()
		_ = s.Dir.KeepReserve() // where there is no room for it, there may yet be for the work
	case s.Dir.TurnIsWanted():
		s.makeWay()
	}
	if mayLeave {
		s.leaveIfIdle(ctx, 0)
	}
	return nil
}

// makeWay has a server that runs no tasks leave for one that does, which its clients will find.
func (s *server) makeWay() { s.closing, s.lock.Promised = true, true }

func (s *server) greet(ctx context.Context, intent Intent) (Welcome, error) {
	s.greeted = true
	switch {
	case intent.Purpose == Read || intent.Purpose == Down && s.role == worker:
		return Welcome{Server: s.info, Setup: s.setup.String(), Stays: s.stays && !s.closing}, nil
	case s.role == cramped:
		return Welcome{}, wire.ErrNoRoom
	case s.role != worker && (s.lock.Reader || intent.Purpose == Down):
		s.makeWay()
	}
	if s.closing {
		return Welcome{}, wire.ErrClosing
	}
	welcome, err := s.settle(ctx, intent, true)
	if err == nil && !welcome.DownFirst && s.role == worker {
		err = s.openConfiguredWeb(ctx, intent.Purpose)
	} else if err == nil && !welcome.DownFirst {
		err = cmp.Or(s.takeUpJobs(ctx, intent), s.describe())
		welcome.Server = s.info
	}
	return welcome, err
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
	if resolved.Choices.Files.Queue, err = chooseQueue(s.setup, intent.Choices); err != nil {
		return Welcome{}, err
	} else if resolved.cluster.InJob {
		if _, err := resolved.serverRequest(); err != nil {
			return Welcome{}, err
		}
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
	s.stays = s.stays || !resolved.cluster.InJob && (intent.Purpose == Up || intent.Purpose == Resume && resolved.Standing)
	if !live && (intent.Purpose == Up || intent.Purpose == Work) {
		resolved.noteEnvironment()
	}
	if err := s.save(resolved.setup); err != nil {
		return Welcome{}, err
	}
	if s.scaler != nil && intent.Purpose == Up { // first, or a pool that is forgiven would be paused again under the old budget
		s.scaler.SetPolicy(resolved.policy)
	}
	err = s.queue.Do(func(st *state.State) {
		st.Disk().Budget, st.OnFinish = resolved.cluster.MaxDisk, resolved.cluster.OnFinish
		if s.scaler == nil {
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
func (s *server) leaveIfIdle(ctx context.Context, clients int) bool {
	inJob := s.Intent.Job != "" && s.keeper != nil
	justBegun := inJob && time.Since(s.info.Since) < min(greetingWait, s.keeper.request.Walltime/2) // the work that it was queued for may yet come
	if s.stays || s.closing || justBegun || s.role == cramped || s.role == standIn && s.tendJobs(ctx) != nil {
		return s.closing && !s.stays
	}
	idle := func(st *state.State) bool { return s.role != worker || st.Idle() }
	seemsIdle, hasPilots := false, false
	err := s.queue.Do(func(st *state.State) { seemsIdle, hasPilots = idle(st), st.HasPilots() })
	// A notebook that stays open must not keep one job after another running.
	if seemsIdle && (inJob && !hasPilots || s.broker.clients() <= clients) {
		err = s.queue.Do(func(st *state.State) {
			if s.closing = idle(st); s.closing {
				st.Close()
			}
		})
	}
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
