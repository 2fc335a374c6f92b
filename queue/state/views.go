package state

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"scaler/queue/ledger"
	"scaler/queue/placement"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

// pageTasks is the most tasks that one reply lists.
const pageTasks = 8192

// status counts the tasks that wait on a pilot as queued, which is what they are to a user.
func (sw *sweepState) status(now time.Time) wire.Sweep {
	counts := sw.tasks.counts.public()
	waiting := max(0, counts[sweep.Running]-sw.slots)
	counts[sweep.Running] -= waiting
	counts[sweep.Queued] += waiting
	return wire.Sweep{
		ID: sw.id, Spec: sw.spec, Limits: sw.terms.Limits, Tasks: counts, Hold: sw.hold.Hold, HoldReason: sw.hold.Reason,
		Waiting: sw.obstacle(), Busy: len(sw.leases) > 0, Submitted: sw.submitted, Finished: sw.finished, Runtime: sw.meanRuntime(now),
	}
}

// obstacle says what holds a sweep's tasks up, if that is more than a lack of free pilots.
func (sw *sweepState) obstacle() string {
	counts := &sw.tasks.counts
	switch holder := sw.heldBy(); {
	case counts[sweep.Queued] > 0 && holder != nil && holder != sw:
		return fmt.Sprintf("sweep %s must follow it to its nodes, and is paused", holder.handle())
	case counts[sweep.Queued] > 0 && len(sw.unfit) > 0:
		return sw.unfitText()
	case counts[sweep.Blocked] > 0 && counts[sweep.Queued]+counts[sweep.Running] == 0:
		var names []string
		for _, first := range slices.Concat(sw.all, sw.each) {
			if first.unfinished() > 0 && first.hold.Hold != sweep.Released {
				names = append(names, first.handle()+" (paused)")
			} else if first.unfinished() > 0 {
				names = append(names, first.handle())
			}
		}
		return "it waits for sweep " + strings.Join(names, " and ")
	}
	return ""
}

func (s *State) describe(sw *sweepState) wire.Description {
	return wire.Description{Sweep: sw.status(s.now), Rows: sw.rows, Seq: s.outcome.Draft.End().Ledger}
}

// Describe returns a sweep with its rows.
func (s *State) Describe(idOrName string) (wire.Description, error) {
	sw, err := s.find(idOrName)
	if err != nil {
		return wire.Description{}, err
	}
	return s.describe(sw), nil
}

// Settled reports whether waiting for the sweep is pointless: it has ended, or is gone.
func (s *State) Settled(id int) bool {
	sw := s.sweeps[id]
	return sw == nil || sw.unfinished() == 0 && len(sw.leases) == 0
}

// Progress returns what someone who waits for a sweep wants to know.
func (s *State) Progress(id int) (wire.Progress, error) {
	sw, err := s.find(strconv.Itoa(id))
	if err != nil {
		return wire.Progress{}, err
	}
	relevant := s.poolsOf(sw)
	for _, lease := range sw.leases {
		relevant |= s.cluster.bit(lease.pilot.Pool)
	}
	pools := slices.DeleteFunc(s.Pools(), func(pool wire.Pool) bool { return s.cluster.bit(pool.Name)&relevant == 0 })
	return wire.Progress{Sweep: sw.status(s.now), Seq: s.outcome.Draft.End().Ledger, Pools: pools, Disk: s.disk}, nil
}

// Status returns the whole queue at a glance.
func (s *State) Status() wire.Status {
	status := wire.Status{Pools: s.Pools(), Disk: s.disk, Budget: s.cluster.Budget, Pilots: s.PilotLoads(), Attempts: s.attempts}
	for _, sw := range inOrder(s.sweeps) {
		status.Sweeps = append(status.Sweeps, sw.status(s.now))
	}
	for _, pilot := range s.pilots { // what a job has used so far is spent, as a user sees it
		used := coreHours(&pilot.Pilot, s.now)
		status.Budget.Spent, status.Budget.Reserved = status.Budget.Spent+used, max(0, status.Budget.Reserved-used)
	}
	for _, node := range inOrder(s.badNodes) {
		status.BadNodes = append(status.BadNodes, node.BadNode)
	}
	return status
}

// PilotLoads returns the pilots, oldest first, but for jobs that were withdrawn.
func (s *State) PilotLoads() []wire.Pilot {
	pilots := make([]wire.Pilot, 0, len(s.pilots))
	for _, pilot := range s.byAge {
		if pilot.Phase < ledger.Ended || !pilot.Joined.IsZero() {
			pilots = append(pilots, wire.Pilot{Pilot: pilot.Pilot, Booked: (&placement.Pilot{Lanes: pilot.lanes}).Booked()})
		}
	}
	return pilots
}

// Active returns the sweeps that have unfinished tasks, in any order.
func (s *State) Active() (sweeps []wire.Sweep) {
	for _, sw := range s.active {
		sweeps = append(sweeps, sw.status(s.now))
	}
	return sweeps
}

// Pools returns the pools, with their pauses and pilots. That of pilots started by hand is there while it has any.
func (s *State) Pools() []wire.Pool {
	pools := append(slices.Clone(s.cluster.Pools), wire.Pool{Name: ManualPool, Scheduler: "none", Reason: "its pilots are started by hand"})
	for i := range pools {
		pool := &pools[i]
		pool.Pause, pool.Estimates = s.pauses[pool.Name], cmp.Or(s.histories[pool.Name], new(poolHistory)).estimates(s.now)
		for _, pilot := range s.pilots {
			switch {
			case pilot.Pool != pool.Name || pilot.Phase >= ledger.Ended:
			case pilot.Phase == ledger.Pending:
				pool.Pending++
			default:
				pool.Running++
			}
		}
	}
	if last := len(pools) - 1; pools[last].Running == 0 {
		return pools[:last]
	}
	return pools
}

// Tasks returns a page of a sweep's tasks.
func (s *State) Tasks(request wire.TasksRequest) (wire.TasksReply, error) {
	sw, err := s.find(strconv.Itoa(request.Sweep))
	if err != nil {
		return wire.TasksReply{}, err
	}
	wanted := statesOf(request.States...)
	if wanted == 0 {
		wanted = ^wanted
	}
	candidates := wanted
	for shown, hidden := range map[sweep.State]sweep.State{sweep.Queued: sweep.Running, sweep.Cancelled: doomed, sweep.Blocked: doubted} {
		if wanted.has(shown) {
			candidates |= statesOf(hidden)
		}
	}
	live := sw.liveAttempts(s.now)
	rest := sweep.Span{First: max(0, request.Span.First), End: min(request.Span.End, sw.tasks.size())}
	var tasks []wire.TaskStatus
	for ; len(tasks) < min(cmp.Or(request.Most, pageTasks), pageTasks); rest.First++ {
		if rest.First = sw.tasks.find(rest, candidates); rest.First >= rest.End {
			return wire.TasksReply{Tasks: tasks, Next: request.Span.End}, nil
		}
		t := sw.tasks.get(rest.First)
		status := wire.TaskStatus{
			Position: rest.First, State: public(t.state()), Attempts: t.attempts(), Record: t.record(), Live: live[rest.First], Note: sw.explain(rest.First),
		}
		if status.State == sweep.Running && status.Live == nil {
			status.State, status.Attempts = sweep.Queued, status.Attempts-1
		}
		if wanted.has(status.State) {
			tasks = append(tasks, status)
		}
	}
	return wire.TasksReply{Tasks: tasks, Next: rest.First}, nil
}

// liveAttempts returns, by position, the attempts that hold a slot. Pilots start tasks in order.
func (sw *sweepState) liveAttempts(now time.Time) map[int]*wire.Live {
	live := map[int]*wire.Live{}
	taken := map[*placement.Lane]int{}
	for _, lease := range inOrder(sw.leases) {
		lane := lease.lane()
		for held := range lease.holding {
			if taken[lane]++; taken[lane] > lane.Slots {
				break
			}
			if held.attempt == sw.tasks.get(held.position).attempts() {
				live[held.position] = &wire.Live{Where: lease.pilot.where(), Runtime: now.Sub(lease.granted), Output: held.output, Continues: sw.history(held.position).continuations > 0}
			}
		}
	}
	return live
}

// HasWork reports whether any task lacks an outcome.
func (s *State) HasWork() bool { return len(s.active) > 0 || len(s.leases) > 0 }

// HasPilots reports whether any job may still hold a node.
func (s *State) HasPilots() bool { return len(s.pilots) > 0 }

// Idle reports whether nothing runs, and nothing will unless someone asks for it.
func (s *State) Idle() bool {
	if len(s.leases)+len(s.uploads)+len(s.hooksDue) > 0 {
		return false
	}
	var usable placement.PoolSet
	for _, pool := range s.Pools() {
		if pool.Pause.Reason == "" || pool.Pending+pool.Running > 0 {
			usable |= s.cluster.bit(pool.Name)
		}
	}
	for _, sw := range s.active {
		if len(sw.accused) > 0 || sw.heldBy() == nil && (s.poolsOf(sw)&usable != 0 || sw.after.SameNode && len(sw.apart) > 0) {
			return false
		}
	}
	return true
}
