package timeline

import (
	"cmp"
	"time"

	"scaler/queue/wire"
)

const (
	// paceWindow is how far back a rate looks, once tasks have finished at paceMarks moments in it.
	paceWindow = 30 * time.Second
	paceMarks  = 20
)

// pace has the moments at which more of a sweep's tasks had finished, oldest first.
type pace []mark

type mark struct {
	at       time.Time
	finished int
}

// Pace takes in the unfinished sweeps. It is due a few times a second.
func (t *Timeline) Pace(now time.Time, sweeps []wire.Sweep) {
	paces := make(map[int]*pace, len(sweeps))
	for _, s := range sweeps {
		paces[s.ID] = cmp.Or(t.paces[s.ID], new(pace))
		paces[s.ID].add(mark{now, s.Tasks.Finished()}, s.Busy)
	}
	t.paces = paces
}

func (p *pace) add(latest mark, busy bool) {
	marks := *p
	switch n := len(marks); {
	case n == 0, latest.finished < marks[n-1].finished, !busy && latest.finished == marks[n-1].finished:
		marks = append(marks[:0], latest) // neither a retry nor a wait for pilots says anything of the rate
	case latest.finished > marks[n-1].finished:
		marks = append(marks, latest)
	}
	for len(marks) > paceMarks && latest.at.Sub(marks[0].at) > paceWindow {
		marks = marks[1:]
	}
	*p = marks
}

// Rate is how many of a sweep's tasks finish a second, or zero if that is not known.
func (t *Timeline) Rate(now time.Time, s wire.Sweep) float64 {
	p := t.paces[s.ID]
	if p == nil || s.Tasks.Unfinished() == 0 || !now.After((*p)[0].at) {
		return 0
	}
	return max(0, float64(s.Tasks.Finished()-(*p)[0].finished)/now.Sub((*p)[0].at).Seconds())
}
