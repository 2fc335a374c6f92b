package autoscaler

import (
	"os"
	"slices"
	"time"

	"scaler/adapters"
	"scaler/queue/ledger"
	"scaler/queue/state"
)

// job is what has been learnt of a batch job since this server started. It has a pilot for each node.
type job struct {
	adapters.Job
	pool   *pool
	pilots []state.PilotView

	// unsent holds until the submission has returned. Polls say nothing about such a job.
	unsent      bool
	exclude     []string
	submitError error
	// changed is when it was submitted, or when a pilot last ended or lost its connection.
	changed time.Time
	// listed is when the last poll that showed it alive began, and misses counts those since.
	listed time.Time
	misses int
	status adapters.Status
	// since is when a poll first showed it in its present state, and sightings counts those that have.
	since     time.Time
	sightings int
	// waited is when the last poll that showed it pending began.
	waited    time.Time
	cancelled time.Time
	crashed   bool // it ended before any pilot joined
}

func (j *job) any(match func(state.PilotView) bool) bool { return slices.ContainsFunc(j.pilots, match) }

func (j *job) all(match func(state.PilotView) bool) bool {
	return !j.any(func(pilot state.PilotView) bool { return !match(pilot) })
}

func isPending(pilot state.PilotView) bool { return pilot.Phase == ledger.Pending }
func isOver(pilot state.PilotView) bool    { return pilot.Phase >= ledger.Ended }
func isHeard(pilot state.PilotView) bool   { return pilot.Phase.Joined() && pilot.Connected }
func isCutOff(pilot state.PilotView) bool  { return pilot.Phase.Joined() && !pilot.Connected }
func hasLeft(pilot state.PilotView) bool   { return pilot.Left }

func (j *job) requested() time.Time { return j.pilots[0].Requested }

// lastUnstarted is when it was last known to hold no node.
func (j *job) lastUnstarted() time.Time {
	if j.ID == "" && (j.unsent || j.submitError == nil) { // it never reached the scheduler, or was refused
		return time.Now()
	}
	return j.waited
}

// observe takes in what is known of one of its pilots, and reports whether the job is likely to change.
func (j *job) observe(pilot state.PilotView) (stirred bool) {
	i := slices.IndexFunc(j.pilots, func(known state.PilotView) bool { return known.ID == pilot.ID })
	if i < 0 {
		j.pilots = append(j.pilots, pilot)
		return false
	}
	was, health := j.pilots[i], &j.pool.health
	if was.Joined.IsZero() && !pilot.Joined.IsZero() {
		health.crashes, health.trouble = 0, ""
	}
	if pilot.Used && !was.Used {
		health.misfits = 0
	}
	if stirred = isOver(pilot) && !isOver(was) || was.Connected && !pilot.Connected; stirred {
		j.changed = time.Now()
	}
	j.pilots[i] = pilot
	return stirred
}

// tidy deletes the files of a job that has ended. A log is kept if it may explain a failure.
func (j *job) tidy(logOf func(pilot string) string) {
	for _, pilot := range j.pilots {
		_ = os.Remove(adapters.ScriptFile(logOf(pilot.ID))) // few jobs have one
		if pilot.Left || (pilot.Joined.IsZero() && !j.crashed) {
			_ = os.Remove(logOf(pilot.ID)) // nor has a job that never ran a log
		}
	}
}
