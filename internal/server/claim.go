package server

import (
	"context"
	"errors"
	"os"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"scaler/internal/statedir"
	"scaler/queue/wire"
)

const (
	claimEvery = 250 * time.Millisecond
	// silentClaims is for how many tries a standby must have heard nothing. They stand still while it is frozen or cut off.
	silentClaims = 40
)

// errDismissed ends a standby once there is no server left to stand by for.
var errDismissed = errors.New("the server was shut down")

// claim takes the state directory. A standby and a server's job wait their turn; others fail with a *statedir.HeldError.
func (s *server) claim(ctx context.Context) (lock *statedir.Lock, err error) {
	silent := func() bool { return false }
	if s.Intent.Standby {
		var stop func()
		if silent, stop, err = s.listenForBeats(); err != nil {
			return nil, err
		}
		defer stop()
		s.tell(Welcome{StandsBy: true, Server: wire.Server{PID: os.Getpid()}})
	}
	var jobLookedUp time.Time
	abandoned := func(owner statedir.Owner) bool {
		if owner.Job != "" && time.Since(jobLookedUp) > jobLookup {
			if jobLookedUp = time.Now(); jobHasEnded(ctx, s.Dir, owner.Job) {
				return true
			}
		}
		return s.Intent.TakeOver && !owner.Here() || silent()
	}
	for me := (statedir.Owner{Reader: s.Intent.Purpose == Read, Job: s.Intent.Job}); ; {
		if s.Intent.Standby && !IsStanding(s.Dir) {
			return nil, errDismissed
		}
		lock, err = s.Dir.Claim(me, abandoned)
		held, isHeld := errors.AsType[*statedir.HeldError](err)
		switch {
		case statedir.IsFull(err) && s.Intent.Purpose != Work && s.Intent.Purpose != Up && s.Dir.SpendReserve():
			continue
		case !isHeld || !s.Intent.Standby && s.Intent.Job == "":
			return lock, err
		case held.Owner.Reader || s.Intent.Job != "" && held.Owner.Job == "":
			s.Dir.AskForTurn()
		}
		select {
		case <-ctx.Done():
			return nil, errDismissed
		case <-time.After(claimEvery):
		}
	}
}

// listenForBeats returns a test of whether the server has fallen silent. That is no proof of its
// death, but an external ledger refuses its writes once another has taken over.
func (s *server) listenForBeats() (silent func() bool, stop func(), err error) {
	saved := savedSetup(s.Dir)
	if !saved.Standing || saved.Choices.Files.Queue.URL == "" {
		return nil, nil, errors.New("a standby needs a server that `scaler up` has started with queue.url, in the same state directory")
	}
	conn, err := saved.Choices.Files.Queue.Connect(reconnecting(s.Log)...)
	if err != nil {
		return nil, nil, err
	}
	var unheard atomic.Int64
	if _, err := conn.Subscribe(wire.BeatSubject, func(*nats.Msg) { unheard.Store(0) }); err != nil {
		conn.Close()
		return nil, nil, err
	}
	return func() bool { return conn.IsConnected() && unheard.Add(1) > silentClaims }, conn.Close, nil
}
