package client

import (
	"fmt"
	"slices"

	"scaler/internal/units"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

// StandsStill reports whether a sweep has stopped in a way that its user has yet to learn of.
func StandsStill(p wire.Progress) bool {
	usable := len(p.Pools) == 0 || slices.ContainsFunc(p.Pools, func(pool wire.Pool) bool { return !pool.Pause.Broken || pool.Running > 0 })
	return !p.Busy && (p.Hold == sweep.Failing || p.Hold == sweep.Stopped || !usable)
}

// Notices says what holds a sweep up that may yet pass.
func Notices(p wire.Progress) (list []string) {
	if p.Tasks.Unfinished() == 0 || p.Server.Down || StandsStill(p) {
		return nil
	}
	if p.Hold == sweep.Paused {
		list = append(list, "The sweep is paused; waiting for `scaler resume "+p.Handle()+"`.")
	}
	if p.Server.Trouble != "" {
		list = append(list, "The server's job cannot be submitted: "+p.Server.Trouble)
	}
	if p.Waiting != "" {
		list = append(list, "The sweep is held up: "+p.Waiting+".")
	}
	if p.Disk.Tight() {
		list = append(list, DiskNotice(p.Disk))
	}
	return append(list, PoolNotices(p.Pools)...)
}

// DiskNotice says that the disk budget holds tasks up.
func DiskNotice(disk wire.Disk) string {
	if disk.Exhausted {
		return "No task is started, as " + wire.ErrNoRoom.Message + ". The work then goes on by itself."
	}
	return fmt.Sprintf("No task is started while the state directory is near its budget of %s: "+
		"remove sweeps with `scaler rm`, or raise it with `scaler up --max-disk`.", units.FormatSize(disk.Budget))
}

// PoolNotices says what is wrong with pools.
func PoolNotices(pools []wire.Pool) (list []string) {
	for _, pool := range pools {
		if pool.Pause.Reason != "" {
			list = append(list, fmt.Sprintf("Pool %s is paused until `scaler pool resume %[1]s`: %s", pool.Name, pool.Pause.Reason))
		} else if pool.Trouble != "" {
			list = append(list, fmt.Sprintf("Pool %s: %s", pool.Name, pool.Trouble))
		}
	}
	return list
}
