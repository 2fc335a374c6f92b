package pilot

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"scaler/pilot/link"
	"scaler/pilot/process"
	"scaler/queue/wire"
)

// sender empties the outbox, one report at a time: to the server, or to the spool while there is none.
type sender struct {
	outbox    *outbox
	link      *link.Link
	family    *process.Family
	spoolFile func(pilot string) string
	log       hclog.Logger

	spool spool
	// unacked are the leases whose last report is in the spool.
	unacked []int
	// stuck says that neither the server nor the spool takes reports.
	stuck atomic.Bool
}

// run sends until the pilot's last report is safe. When the context ends, or reports have been
// lost, it calls giveUp and drops the rest: the server will run those tasks again.
// It must run on the main goroutine.
func (s *sender) run(ctx context.Context, giveUp func(error)) error {
	strays := time.NewTicker(time.Second)
	defer strays.Stop()
	for dropping := false; ; {
		select {
		case <-s.outbox.due:
		case <-s.link.Joined:
		case <-strays.C:
			s.family.KillStrays()
			continue
		}
		next := s.outbox.take()
		s.family.KillStrays() // before anyone hears that their task has ended
		if !dropping {
			if err := s.deliver(ctx, next); err != nil {
				if link.IsRefusal(err) {
					s.spool.discard()
				}
				dropping = true
				giveUp(err)
			}
		}
		if next != nil && next.Leaving {
			return s.spool.keep()
		}
	}
}

// deliver sends the spool and then the parcel, which may be nil. It waits only while both the
// server and the spool fail.
func (s *sender) deliver(ctx context.Context, next *parcel) error {
	if next != nil {
		next.Pilot = s.link.Condition().ID
	}
	for {
		err := s.send(ctx, next)
		if link.IsRefusal(context.Cause(ctx)) {
			return context.Cause(ctx)
		}
		switch {
		case err == nil || link.IsRefusal(err) || errors.Is(err, errSpoolLost):
			return err
		case next == nil || !s.link.Condition().HasJoined:
			return nil
		}
		if err = s.spool.append(s.spoolFile(next.Pilot), &next.Report); err == nil {
			s.unacked = append(s.unacked, next.acks...)
			s.stuck.Store(false)
			return nil
		}
		if !s.stuck.Swap(true) {
			s.log.Warn("tasks that print must wait for the server", "error", err)
		}
		select {
		case <-s.link.Joined:
		case <-time.After(time.Second):
		case <-ctx.Done():
			return err
		}
	}
}

func (s *sender) send(ctx context.Context, next *parcel) error {
	send := func(report *wire.Report) error { return s.link.Report(ctx, report) }
	if !s.link.Condition().Connected {
		return link.ErrNoServer
	}
	if err := s.spool.replay(send); err != nil {
		return err
	}
	if next != nil {
		if err := send(&next.Report); err != nil {
			return err
		}
		s.unacked = append(s.unacked, next.acks...)
	}
	s.link.Acknowledge(s.unacked)
	s.unacked = nil
	s.stuck.Store(false)
	return nil
}
