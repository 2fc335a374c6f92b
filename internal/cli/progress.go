package cli

import (
	"fmt"
	"strings"
	"time"

	"scaler/internal/units"
	"scaler/queue/client"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

const (
	// logEvery is how often progress is written where stderr is no terminal.
	logEvery = 30 * time.Second
	// rateWindow is how far back the rate looks, once that many tasks have finished in it.
	rateWindow  = 30 * time.Second
	rateSamples = 20
)

// meter shows a sweep's progress, and says once whatever holds it up.
type meter struct {
	console *console
	// samples are the moments at which more tasks had finished, oldest first.
	samples []sample
	logged  time.Time
	told    map[string]bool
}

type sample struct {
	at       time.Time
	finished int
}

func finished(counts sweep.Counts) int { return counts.Total() - counts.Unfinished() }

func newMeter(console *console, counts sweep.Counts) *meter {
	return &meter{console: console, samples: []sample{{time.Now(), finished(counts)}}, logged: time.Now()}
}

func (m *meter) update(p wire.Progress) error {
	now := time.Now()
	m.record(now, p)
	told := map[string]bool{}
	for _, notice := range client.Notices(p) {
		if told[notice] = true; !m.told[notice] {
			m.console.tell("%s", notice)
		}
	}
	m.told = told
	switch {
	case p.Tasks.Unfinished() == 0:
	case m.console.terminal:
		m.console.showBar(func(width int) string { return withBar(m.text(now, p), p.Tasks, width) })
	case now.Sub(m.logged) >= logEvery:
		m.logged = now
		m.console.tell("%s", m.text(now, p))
	}
	return m.console.flush()
}

func (m *meter) record(now time.Time, p wire.Progress) {
	latest := sample{now, finished(p.Tasks)}
	switch previous := m.samples[len(m.samples)-1]; {
	case latest.finished < previous.finished, len(m.samples) == 1 && latest.finished == previous.finished && !p.Busy:
		m.samples = []sample{latest} // neither a retry nor the wait for a first pilot says anything of the rate
	case latest.finished > previous.finished:
		m.samples = append(m.samples, latest)
	}
	for len(m.samples) > rateSamples && now.Sub(m.samples[0].at) > rateWindow {
		m.samples = m.samples[1:]
	}
}

func (m *meter) text(now time.Time, p wire.Progress) string {
	parts := []string{fmt.Sprintf("%d/%d", finished(p.Tasks), p.Tasks.Total())}
	if failed := p.Tasks[sweep.Failed]; failed > 0 {
		parts = append(parts, fmt.Sprintf("%d failed", failed))
	}
	first := m.samples[0]
	rate := float64(finished(p.Tasks)-first.finished) / now.Sub(first.at).Seconds()
	if rate > 0 {
		parts = append(parts, rateText(rate))
	}
	running, pending := 0, 0
	for _, pool := range p.Pools {
		running, pending = running+pool.Running, pending+pool.Pending
	}
	parts = append(parts, fmt.Sprintf("%d running on %s", p.Tasks[sweep.Running], units.Count(running, "pilot")))
	if pending > 0 {
		parts = append(parts, fmt.Sprintf("%d pending", pending))
	}
	if left := float64(p.Tasks.Unfinished()) / rate; rate > 0 && left < 1e9 {
		parts = append(parts, units.FormatDuration(time.Duration(left+1)*time.Second)+" left")
	} else if running == 0 && len(p.Pools) > 0 {
		parts = append(parts, p.Pools[0].Reason)
	}
	return printable(strings.Join(parts, ", "))
}

func rateText(perSecond float64) string {
	switch {
	case perSecond >= 10:
		return fmt.Sprintf("%.0f/s", perSecond)
	case perSecond >= 1:
		return fmt.Sprintf("%.1f/s", perSecond)
	case perSecond*60 >= 1:
		return fmt.Sprintf("%.1f/min", perSecond*60)
	}
	return fmt.Sprintf("%.1f/h", perSecond*3600)
}

func withBar(text string, counts sweep.Counts, width int) string {
	cells := min(30, width/5)
	full := cells * finished(counts) / counts.Total()
	return "[" + strings.Repeat("=", full) + strings.Repeat(" ", cells-full) + "] " + text
}
