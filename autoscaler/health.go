package autoscaler

import (
	"io"
	"os"
	"strings"
	"time"
)

const (
	// maxSetbacks is how many rounds of failures in a row pause a pool.
	maxSetbacks = 3
	backOff     = 2 * time.Second
	// limitWait is how long a site's limit on jobs is left alone.
	limitWait = 30 * time.Second
)

// health is how a pool's recent jobs have fared.
type health struct {
	// Rounds of failure in a row: of submissions, of pilots that ended before they joined, and of those that were of no use.
	refusals, crashes, misfits int
	lastSetback                time.Time
	notBefore                  time.Time
	trouble                    string
	fullSize                   bool
}

func (h *health) caution() Caution {
	return Caution{NotBefore: h.notBefore, OneAtATime: h.crashes+h.misfits > 0, FullSize: h.fullSize}
}

// setback counts a failure of a job that was requested at the given time, and reports whether the
// pool should be paused. Jobs that were requested together fail together, and count once.
func (h *health) setback(rounds *int, requested time.Time, trouble string) (pause bool) {
	h.trouble = trouble
	if requested.After(h.lastSetback) {
		*rounds++
		h.lastSetback = time.Now()
		h.notBefore = h.lastSetback.Add(backOff << (min(*rounds, maxSetbacks) - 1))
	}
	return *rounds >= maxSetbacks
}

// logTail returns the last lines of a pilot's log.
func logTail(path string) string {
	const maxBytes, maxLines = 2000, 12
	file, err := os.Open(path)
	if err != nil {
		return "(it wrote no log; can the node write to " + path + "?)"
	}
	defer file.Close()
	_, _ = file.Seek(-maxBytes, io.SeekEnd) // a shorter file is read from its start
	text, _ := io.ReadAll(io.LimitReader(file, maxBytes))
	lines := strings.Split(strings.TrimSpace(string(text)), "\n")
	return strings.Join(lines[max(0, len(lines)-maxLines):], "\n")
}
