package server

import (
	"context"
	"errors"
	"fmt"
	"time"

	"scaler/internal/statedir"
	"scaler/queue/state"
	"scaler/queue/wire"
)

// role is what a server does with its directory. All but a worker only answer clients.
type role uint8

const (
	// worker serves pilots and scales them.
	worker role = iota
	// reader stands for a server that is down.
	reader
	// standIn takes work for a server that runs as a batch job, and sees that such a job is queued.
	standIn
	// cramped waits for room on a full disk. Its pilots do as they would without a server.
	cramped
)

// errNewRole ends a term, for another to begin.
var errNewRole = errors.New("the server changes its role")

// roomCheck is how often a cramped server looks for room.
const roomCheck = 2 * time.Second

// chooseRole needs the settled setup.
func (s *server) chooseRole() (err error) {
	inJob, idle := s.setup.cluster.InJob && s.Intent.Job == "" && s.Intent.Purpose != Down, false
	if inJob && s.lock.Reader {
		err = s.queue.Do(func(st *state.State) { idle = st.Idle() })
	}
	switch {
	case s.lock.Reader && (!inJob || idle && !s.setup.Standing):
		s.role = reader
	case s.diskFull:
		s.role = cramped
	case inJob:
		s.role = standIn
	default:
		s.role = worker
	}
	return err
}

// survives reports whether the server begins another term after one that ended with that error.
// JetStream takes no write after a failed one, so a full disk needs a new start.
func (s *server) survives(ctx context.Context, err error) bool {
	switch {
	case ctx.Err() != nil || s.lock.Lost():
		return false
	case errors.Is(err, errNewRole):
		return true
	case !statedir.IsFull(err):
		return false
	case !s.ready: // new work is refused, and the reserve is kept for what makes room or stops the bill
		return s.Intent.Purpose != Work && s.Intent.Purpose != Up && s.Dir.SpendReserve()
	case s.role == worker && s.Intent.Purpose != Down:
		s.Log.Error("the disk is full; no task starts until there is room", "error", err)
	case !s.Dir.SpendReserve():
		if s.Intent.Purpose == Down {
			return false
		}
		time.Sleep(roomCheck)
	}
	s.diskFull = s.Intent.Purpose != Down
	return true
}

// lookForRoom ends a cramped server's term once it can work again.
func (s *server) lookForRoom() error {
	if time.Since(s.roomChecked) < roomCheck {
		return nil
	}
	if s.roomChecked = time.Now(); !s.Dir.HasRoom() || statedir.IsFull(s.Dir.KeepReserve()) || !s.Dir.HasRoom() {
		return nil
	}
	s.Log.Info("there is room again")
	s.diskFull = false
	return errNewRole
}

// explainFull adds the remedy to an error that says the disk is full.
func explainFull(err error) error {
	if statedir.IsFull(err) {
		return fmt.Errorf("%w (%w)", wire.ErrNoRoom, err)
	}
	return err
}
