package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/hashicorp/go-hclog"

	"scaler/internal/statedir"
	"scaler/queue"
)

// Repair checks a state directory that no server has open and, unless this is a dry run, mends it.
func Repair(ctx context.Context, dir statedir.Dir, log hclog.Logger, dryRun bool) (found queue.Findings, err error) {
	if !dir.Used() {
		return found, fmt.Errorf("%w (%s)", ErrUnused, dir)
	}
	s := &server{Options: Options{Dir: dir, Log: log}}
	if s.lock, err = s.claim(ctx); err != nil {
		if _, held := errors.AsType[*statedir.HeldError](err); held {
			err = fmt.Errorf("%w: stop it with `scaler down` first", err)
		}
		return found, err
	}
	defer func() { err = explainFull(cmp.Or(err, s.lock.Release(nil, false))) }()
	if err := s.startBroker(ctx); err != nil {
		return found, err
	}
	defer s.broker.stop()
	return queue.Repair(ctx, queue.RepairOptions{
		Conn: s.broker.connection(), Store: s.storeOptions(), Pool: s.setup.policy.Pools[0].Name, JobPrefix: s.jobPrefix(), DryRun: dryRun,
	})
}
