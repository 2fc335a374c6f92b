package state

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"scaler/internal/units"
	"scaler/queue/ledger"
	"scaler/queue/sweep"
)

// A failure is held back for a moment while its node might be at fault. A streak of them stops the
// sweep from using that node, and one of the tasks runs elsewhere to show whose fault it is: if it
// succeeds, two more do.
const (
	// limbo is how long a failure waits for a streak to form, and evidenceWait how long a streak
	// waits for a sign that tasks work elsewhere.
	limbo        = 2 * time.Second
	evidenceWait = 30 * time.Second
	// A streak is minStreak failures, or more if tasks fail elsewhere too. Past maxStreak it proves nothing.
	minStreak, maxStreak = 3, 50
	banTime              = 24 * time.Hour
)

// fortunes is how a sweep has fared on each node.
type fortunes struct {
	bySite map[string]*fortune
	// accused are the nodes that await a verdict.
	accused      map[string]*fortune
	done, failed int
	// impatient says that waiting for pending pilots has been tried, in vain.
	impatient bool
	// unfit says how each node failed the sweep's check, and misses counts the pilots that did, by pool.
	unfit  map[string]string
	misses map[string]int
}

type fortune struct {
	site, pool                       string
	done, failed, streak, acquittals int

	// The open case: the core time that each doubted task lost, and those that are on trial elsewhere.
	doubted            map[int]time.Duration
	trials             map[int]bool
	upheld, overturned int
	since              time.Time
	class              int
	slowest            time.Duration
}

type badNode struct {
	ledger.BadNode
	since time.Time
}

func newFortunes() fortunes {
	return fortunes{bySite: map[string]*fortune{}, accused: map[string]*fortune{}, unfit: map[string]string{}, misses: map[string]int{}}
}

func (f *fortunes) on(pilot *pilotState) *fortune {
	site := pilot.Site()
	if f.bySite[site] == nil {
		f.bySite[site] = &fortune{site: site, pool: pilot.Pool}
	}
	return f.bySite[site]
}

// applyFortune counts an attempt for or against its node, and for or against the node that it accuses.
func (sw *sweepState) applyFortune(here *fortune, result *sweep.Result, lease *leaseState, at time.Time) {
	if result.Ending != sweep.Succeeded && result.Ending != sweep.Errored {
		return
	}
	var accused *fortune
	if n := sw.notes[result.Task]; n != nil {
		accused = n.accuses
		sw.dropAccusation(result.Task)
	}
	if result.Ending == sweep.Succeeded {
		here.done, here.streak, sw.done = here.done+1, 0, sw.done+1
		if accused != nil {
			accused.overturned++
		}
		return
	}
	here.failed, here.streak, sw.failed = here.failed+1, here.streak+1, sw.failed+1
	if accused != nil {
		accused.upheld++
	}
	if result.Next != sweep.Blocked {
		return
	}
	if sw.accused[here.site] == nil {
		sw.accused[here.site] = here
		here.doubted, here.trials, here.since, here.class = map[int]time.Duration{}, map[int]bool{}, at, lease.class
		here.upheld, here.overturned, here.slowest = 0, 0, 0
	}
	here.doubted[result.Task], here.slowest = result.Runtime*time.Duration(lease.booked.CPUs), max(here.slowest, result.Runtime)
	sw.note(result.Task).accuses = here
}

func (sw *sweepState) dropAccusation(position int) {
	if n := sw.notes[position]; n.accuses != nil {
		delete(n.accuses.doubted, position)
		delete(n.accuses.trials, position)
		n.accuses = nil
	}
}

func (sw *sweepState) applyVerdict(r *ledger.Verdict, at time.Time) {
	node := sw.accused[r.Site]
	for _, judged := range r.Tasks {
		sw.setState(judged.Task, sweep.Blocked) // out of any queue, before its note changes
		switch r.Ruling {
		case ledger.OnTrial:
			delete(node.doubted, judged.Task)
			node.trials[judged.Task] = true
		case ledger.Charged:
			sw.chargeFailure(judged.Task, node.doubted[judged.Task], judged.Next)
			fallthrough
		case ledger.Excused:
			sw.dropAccusation(judged.Task)
		}
		sw.setState(judged.Task, judged.Next)
	}
	if r.Ruling == ledger.OnTrial {
		return
	}
	for position := range node.trials { // these are running
		sw.dropAccusation(position)
	}
	if node.upheld > 0 {
		node.streak, node.acquittals = 0, node.acquittals+1
	}
	sw.impatient = sw.impatient || at.Sub(node.since) >= evidenceWait
	delete(sw.accused, r.Site)
}

// streakLimit is how many failures in a row chance would give the node in only one sweep of a thousand.
func (sw *sweepState) streakLimit(node *fortune) int {
	failed := float64(sw.failed - node.failed)
	rate := (failed + 0.05) / (failed + float64(sw.done-node.done) + 1)
	limit := max(minStreak, math.Ceil(math.Log(1e-3/float64(sw.done+1))/math.Log(rate)))
	return int(min(limit*math.Pow(4, float64(node.acquittals)), maxStreak+1))
}

func (sw *sweepState) quarantines(node *fortune) bool {
	return len(node.trials) > 0 || node.streak >= sw.streakLimit(node)
}

// mayBlame reports whether the lease's failures should wait for a verdict on their node.
func (s *State) mayBlame(lease *leaseState) bool {
	sw := lease.sweep
	node := sw.on(lease.pilot)
	return sw.terms.Limits.Reruns > 0 && !sw.after.SameNode && !s.closing &&
		sw.streakLimit(node) <= maxStreak && s.hasAlternative(sw, node.site, lease.class)
}

// hasAlternative reports whether tasks of a class have, or are about to have, another node to run on.
func (s *State) hasAlternative(sw *sweepState, site string, class int) bool {
	pools := s.route(sw, sw.byClass[min(class, len(sw.byClass)-1)]).pools
	for _, pilot := range s.pilots {
		elsewhere := pilot.Phase == ledger.Running && pilot.Site() != site && sw.unfit[pilot.Site()] == ""
		if (elsewhere || pilot.Phase == ledger.Pending && !sw.impatient) && s.cluster.bit(pilot.Pool)&pools != 0 {
			return true
		}
	}
	return false
}

func (s *State) reviewNodes(sw *sweepState) {
	if len(sw.accused) == 0 {
		return
	}
	for _, node := range inOrder(sw.accused) {
		if ruling, due := s.weigh(sw, node); due {
			s.rule(sw, node, ruling)
		}
	}
	s.pauseIfFailing(sw)
}

// weigh returns the ruling that an open case calls for, if one is due.
func (s *State) weigh(sw *sweepState, node *fortune) (ruling ledger.Ruling, due bool) {
	age, limit := s.now.Sub(node.since), sw.streakLimit(node)
	tried := len(node.trials) == 0 && node.upheld+node.overturned > 0
	here, elsewhere, oldest := sw.runningAround(node.site, s.now)
	more := sw.tasks.counts[sweep.Queued] > 0 && sw.hold.Hold == sweep.Released
	tooMany := sw.terms.Limits.MaxFailures > 0 && sw.failures+sw.tasks.counts[doubted] >= sw.terms.Limits.MaxFailures
	switch {
	case node.streak > 0 && tried && node.overturned == 1 && node.upheld == 0 && len(node.doubted) > 0 && !s.isBad(node.site):
		return ledger.OnTrial, true // one success could be luck
	case s.isBad(node.site), node.streak > 0 && (node.overturned >= 2 || tried && node.overturned > node.upheld):
		return ledger.Excused, true
	case node.streak == 0, tried, len(node.doubted)+len(node.trials) == 0:
		return ledger.Charged, true
	case len(node.trials) > 0:
		return ledger.Charged, !s.hasAlternative(sw, node.site, node.class)
	case node.streak < limit:
		return ledger.Charged, age >= limbo || limit > maxStreak || tooMany || !more && !here
	case !s.hasAlternative(sw, node.site, node.class):
		return ledger.Charged, true
	case sw.done > node.done || oldest > max(limbo, 5*node.slowest): // tasks work elsewhere, or at least get further
		return ledger.OnTrial, true
	}
	return ledger.Charged, age >= evidenceWait || tooMany || !more && !elsewhere
}

// runningAround says whether tasks run on a node and on others, and for how long at most on those.
func (sw *sweepState) runningAround(site string, now time.Time) (here, elsewhere bool, oldest time.Duration) {
	for _, lease := range sw.leases {
		if lease.pilot.Site() == site {
			here = true
		} else {
			elsewhere, oldest = true, max(oldest, now.Sub(lease.granted))
		}
	}
	return here, elsewhere, oldest
}

func (s *State) rule(sw *sweepState, node *fortune, ruling ledger.Ruling) {
	positions := slices.Sorted(maps.Keys(node.doubted))
	if ruling == ledger.OnTrial {
		positions = positions[:min(len(positions), 1+node.overturned)]
	}
	for _, position := range slices.Sorted(maps.Keys(node.trials)) {
		if sw.tasks.get(position).state() == sweep.Queued {
			positions = append(positions, position)
		}
	}
	verdict := &ledger.Verdict{Sweep: sw.id, Site: node.site, Ruling: ruling}
	for _, position := range positions {
		t, next := sw.tasks.get(position), sweep.Queued
		if ruling == ledger.Charged {
			next = sw.afterFailure(position)
		}
		verdict.Tasks = append(verdict.Tasks, ledger.Judged{Task: position, Attempt: t.attempts(), Record: t.record(), Next: next})
	}
	if ruling == ledger.Excused && !s.isBad(node.site) {
		reason := fmt.Sprintf("it failed %s of sweep %s in a row, and those that were tried elsewhere succeeded", units.Count(node.streak, "task"), sw.handle())
		s.write(ledger.Record{BadNode: &ledger.BadNode{Site: node.site, Pool: node.pool, Reason: reason}})
	}
	s.write(ledger.Record{Verdict: verdict})
}

func (s *State) isBad(site string) bool { return s.badNodes[site].Reason != "" }

// pardon takes the bad nodes that match back into use.
func (s *State) pardon(match func(badNode) bool) {
	for _, node := range inOrder(s.badNodes) {
		if match(node) {
			s.write(ledger.Record{BadNode: &ledger.BadNode{Site: node.Site}})
		}
	}
}

func (s *State) expireBans() {
	s.pardon(func(node badNode) bool { return s.now.Sub(node.since) > banTime })
}
