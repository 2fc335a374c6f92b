// Package view is how the queue is shown, wherever the command line, the dashboard and notifications show the same thing.
package view

import (
	"fmt"
	"strings"
	"time"

	"scaler/internal/units"
	"scaler/queue/client"
	"scaler/queue/ledger"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

// SweepState sums a sweep up in a word.
func SweepState(s wire.Sweep) string {
	switch {
	case s.Tasks.Unfinished() > 0 && s.Hold == sweep.Stopped:
		return "stopped"
	case s.Tasks.Unfinished() > 0 && s.Hold != sweep.Released:
		return "paused"
	}
	for _, state := range []sweep.State{sweep.Running, sweep.Queued, sweep.Blocked, sweep.Failed, sweep.Cancelled} {
		if s.Tasks[state] > 0 {
			return state.String()
		}
	}
	return sweep.Done.String()
}

// PilotState counts a pilot as draining until its job is known to have ended.
func PilotState(p wire.Pilot) string {
	return []string{"pending", "running", "draining"}[min(p.Phase, ledger.Draining)]
}

// Counts lists the states that have tasks: "7 done, 1 failed".
func Counts(counts sweep.Counts) string {
	var parts []string
	for _, state := range []sweep.State{sweep.Done, sweep.Failed, sweep.Cancelled, sweep.Running, sweep.Queued, sweep.Blocked} {
		if counts[state] > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", counts[state], state))
		}
	}
	return strings.Join(parts, ", ")
}

// Summary says how a sweep stands and, if it has ended, how long it took.
func Summary(s wire.Sweep) string {
	text := fmt.Sprintf("Sweep %s: %s", s.Handle(), Counts(s.Tasks))
	if s.Tasks.Unfinished() == 0 {
		text += " in " + units.FormatDuration(s.Finished.Sub(s.Submitted))
	}
	return text
}

func since(t time.Time) string {
	return fmt.Sprintf("%s (%s ago)", t.Local().Format(time.DateTime), units.FormatDuration(time.Since(t).Truncate(time.Second)))
}

// Server says where the server is, or since when there has been none.
func Server(s wire.Server) string {
	switch {
	case s.Down && s.Since.IsZero():
		return "no server is up"
	case s.Down:
		return strings.TrimSuffix("no server has been up since "+since(s.Since)+": "+s.Trouble, ": ")
	case s.StandsIn && s.Trouble != "":
		return "its batch job cannot be submitted: " + s.Trouble
	case s.StandsIn && s.Job == "":
		return "a batch job, whenever there is work"
	case s.StandsIn:
		return "waiting for its batch job " + s.Job
	case s.Job != "":
		return fmt.Sprintf("batch job %s on %s, up since %s", s.Job, s.Host, since(s.Since))
	}
	return fmt.Sprintf("pid %d on %s, up since %s", s.PID, s.Host, since(s.Since))
}

// Notices says what is wrong with pools, nodes and the disk.
func Notices(status wire.Status) []string {
	notices := client.PoolNotices(status.Pools)
	for _, node := range status.BadNodes {
		notices = append(notices, fmt.Sprintf("Node %s is set aside for a day, or until `scaler pool resume %s`: %s", node.Site, node.Pool, node.Reason))
	}
	if status.Disk.Tight() {
		notices = append(notices, client.DiskNotice(status.Disk))
	}
	return notices
}

// Current returns the unfinished sweeps, and the last n whatever their state.
func Current(sweeps []wire.Sweep, n int) (current []wire.Sweep) {
	for i, s := range sweeps {
		if i >= len(sweeps)-n || s.Tasks.Unfinished() > 0 {
			current = append(current, s)
		}
	}
	return current
}
