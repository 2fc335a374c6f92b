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

// logEvery is how often progress is written where stderr is no terminal.
const logEvery = 30 * time.Second

// meter shows a sweep's progress, and says once whatever holds it up.
type meter struct {
	console *console
	logged  time.Time
	told    map[string]bool
}

func (m *meter) update(p wire.Progress) error {
	now := time.Now()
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
		m.console.showBar(func(width int) string { return bar(p.Tasks, min(30, width/5)) + " " + progressText(p) })
	case now.Sub(m.logged) >= logEvery:
		m.logged = now
		m.console.tell("%s", progressText(p))
	}
	return m.console.flush()
}

func progressText(p wire.Progress) string {
	parts := []string{fmt.Sprintf("%d/%d", p.Tasks.Finished(), p.Tasks.Total())}
	if failed := p.Tasks[sweep.Failed]; failed > 0 {
		parts = append(parts, fmt.Sprintf("%d failed", failed))
	}
	if p.Rate > 0 {
		parts = append(parts, rateText(p.Rate))
	}
	running, pending := 0, 0
	for _, pool := range p.Pools {
		running, pending = running+pool.Running, pending+pool.Pending
	}
	parts = append(parts, fmt.Sprintf("%d running on %s", p.Tasks[sweep.Running], units.Count(running, "pilot")))
	if pending > 0 {
		parts = append(parts, fmt.Sprintf("%d pending", pending))
	}
	if p.Left() > 0 {
		parts = append(parts, units.FormatDuration(p.Left())+" left")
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

func bar(counts sweep.Counts, cells int) string {
	full := cells * counts.Finished() / max(1, counts.Total())
	return "[" + strings.Repeat("=", full) + strings.Repeat(" ", cells-full) + "]"
}
