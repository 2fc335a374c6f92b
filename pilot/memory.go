package pilot

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"scaler/internal/machine"
	"scaler/internal/units"
	"scaler/pilot/process"
	"scaler/queue/sweep"
)

const (
	// The watch looks as often as it can in under a hundredth of a core, within these bounds.
	watchShare                  = 125
	quickestWatch, slowestWatch = 25 * time.Millisecond, time.Second
	// Above these percentages of the pilot's memory, no task starts, and the greediest is stopped.
	crowdedAt, evictAt = 85, 95
	// negligible is an uncertainty that is not worth an exact measurement.
	negligible = 64 << 20
)

// gauge is one attempt's memory. It belongs to the watch, but for the peaks.
type gauge struct {
	usage *process.Usage
	used  int64
	// The last exact measurement, what was resident then, and when another is due.
	exact, resident int64
	due             time.Time
	// peak is of used, and mapped the most that was resident besides.
	peak, mapped atomic.Int64
}

// update estimates the use. Growth since the last exact measurement is all taken to be real, until there is much of it.
func (g *gauge) update(usage *process.Usage) {
	g.usage = usage
	grown := max(0, usage.Resident-g.resident)
	switch {
	case usage.Resident-usage.Largest < negligible:
		g.used = usage.Private
	case grown > g.resident/8 || time.Now().After(g.due):
		g.confirm()
	default:
		g.used = min(g.exact+grown, usage.Resident)
	}
	g.peak.Store(max(g.peak.Load(), g.used))
	g.mapped.Store(max(g.mapped.Load(), usage.Resident-g.used))
}

func (g *gauge) confirm() int64 {
	began := time.Now()
	g.exact, g.resident = g.usage.Exact(), g.usage.Resident
	g.used, g.due = g.exact, began.Add(max(time.Second, 1000*time.Since(began)))
	return g.used
}

// peakWith adds what the kernel knows: the peak of the largest process, which may have fallen between two looks.
func (g *gauge) peakWith(maxResident int64) int64 {
	return max(g.peak.Load(), maxResident-g.mapped.Load())
}

// watch holds tasks to their memory limits, and all of them together to the pilot's.
type watch struct {
	runner  *runner
	census  *process.Census
	ceiling int64
	// kills is the machine's count of kills for want of memory, as it was a second or two ago.
	kills atomic.Int64
}

func (w *watch) run(ctx context.Context) {
	counted, lastKills := time.Now(), process.OOMKills()
	w.kills.Store(int64(lastKills))
	for timer, cost := time.NewTimer(quickestWatch), time.Duration(0); ; {
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
		}
		began := time.Now()
		if began.Sub(counted) > time.Second {
			w.kills.Store(int64(lastKills))
			counted, lastKills = began, process.OOMKills()
		}
		w.look()
		// One look that was merely kept waiting must not put off the next for long.
		cost = min(time.Since(began), cost+cost/4+quickestWatch/watchShare)
		timer.Reset(min(max(watchShare*cost, quickestWatch), slowestWatch))
	}
}

// kernelKilled reports whether a task's death by SIGKILL may have been the kernel's doing.
func (w *watch) kernelKilled() bool { return int64(process.OOMKills()) > w.kills.Load() }

func (w *watch) look() {
	attempts, processes := w.runner.settled(quickestWatch / 2)
	if len(attempts) == 0 {
		w.runner.setCrowded(false)
		return
	}
	usages := w.census.Take(processes)
	var total int64
	var greedy []*attempt
	for i, a := range attempts {
		a.gauge.update(usages[processes[i]])
		if limit := a.lease.memoryLimit(); limit > 0 && a.gauge.used > limit && a.gauge.confirm() > limit {
			a.stop(a.overLimit())
		} else if total += a.gauge.used; a.excess() > 0 && !a.isStopped() {
			greedy = append(greedy, a)
		}
	}
	ceiling := w.ceilingBeside(total)
	slices.SortFunc(greedy, func(a, b *attempt) int { return cmp.Compare(b.excess(), a.excess()) })
	w.runner.setCrowded(len(greedy) > 0 && total > ceiling/100*crowdedAt)
	w.evict(greedy, attempts, ceiling)
}

// evict stops the greediest tasks until the rest fit. A task that is alone may have everything.
func (w *watch) evict(greedy, all []*attempt, ceiling int64) {
	var total int64
	others := -1
	for _, a := range all {
		if !a.isStopped() { // what is being killed is about to come free
			total, others = total+a.gauge.used, others+1
		}
	}
	for _, a := range greedy {
		most := ceiling
		if others > 0 {
			most = ceiling / 100 * evictAt
		}
		if total <= most {
			return
		}
		if estimate := a.gauge.used; total-estimate+a.gauge.confirm() > most {
			a.stop(cause{ending: sweep.Evicted, reason: fmt.Sprintf("its pilot ran out of memory (%s) as it reached %s",
				units.FormatSize(ceiling), units.FormatSize(a.gauge.peak.Load()))})
			total, others = total-estimate, others-1
		} else {
			total += a.gauge.used - estimate
		}
	}
}

// ceilingBeside lowers the ceiling where other processes have taken the machine's memory.
func (w *watch) ceilingBeside(used int64) int64 {
	if used > 4*negligible {
		return min(w.ceiling, used+machine.Available())
	}
	return w.ceiling
}

// excess is how far the attempt is beyond what it has booked.
func (a *attempt) excess() int64 {
	if a.lease.Limits.Needs.Size.Mem > 0 {
		return 0 // it is held to that
	}
	return a.gauge.used - a.lease.Booked.Mem
}

func (a *attempt) overLimit() cause {
	flag, limit := "--mem-limit", a.lease.memoryLimit()
	if limit == a.lease.Limits.Needs.Size.Mem {
		flag = "--mem"
	}
	a.gauge.peak.Store(max(a.gauge.peak.Load(), limit))
	return cause{ending: sweep.Overflowed, reason: fmt.Sprintf("ran out of memory: it reached %s, and its limit is %s (%s)",
		units.FormatSize(a.gauge.peak.Load()), units.FormatSize(limit), flag)}
}

// memoryLimit is the lesser of the two limits, or zero if there is neither.
func (l *lease) memoryLimit() int64 {
	booked, enforced := l.Limits.Needs.Size.Mem, l.Limits.Needs.MemLimit
	return min(cmp.Or(booked, enforced), cmp.Or(enforced, booked))
}
