package pilot

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"sync"
	"syscall"
	"time"

	"scaler/pilot/process"
)

const (
	checkTimeout = 5 * time.Minute
	// unfitMemory is how long a failed check stands here. The server remembers it until the sweep is resumed.
	unfitMemory = time.Second
)

// verdict is the outcome of a sweep's check on this node.
type verdict struct {
	mu     sync.Mutex
	passed bool
	reason string
	at     time.Time
}

// check runs the sweep's check unless that has been done, and says how it failed if it did.
func (l *launcher) check(a *attempt, thread *process.Thread) (unfit string) {
	if l.Require == "" {
		return ""
	}
	v := &l.verdict
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.passed || time.Since(v.at) < unfitMemory {
		return v.reason
	}
	reason := l.runCheck(a, thread)
	if a.isStopped() { // which says nothing about the node
		return ""
	}
	v.passed, v.reason, v.at = reason == "", reason, time.Now()
	return reason
}

func (l *launcher) runCheck(a *attempt, thread *process.Thread) (unfit string) {
	p, err := thread.Start(process.Command{Path: "/bin/sh", Dir: l.Dir, Argv: []string{"sh", "-c", l.Require}, Env: slices.Concat(l.environ, l.checkEnviron)})
	if err != nil {
		return l.explain("sh", "/bin/sh", err).Error()
	}
	a.adopt(p)
	timeout := time.AfterFunc(checkTimeout, func() { p.Signal(syscall.SIGKILL) })
	var tail []byte
	code, reason := describe(p.Wait(thread.Buffer, func(_ int, data []byte) {
		tail = append(tail, data...)
		tail = tail[max(0, len(tail)-200):]
	}).Status)
	if !timeout.Stop() {
		return fmt.Sprintf("it took longer than %s", checkTimeout)
	} else if code == 0 {
		return ""
	}
	reason = cmp.Or(reason, fmt.Sprintf("exit code %d", code))
	if tail = bytes.TrimSpace(tail); len(tail) > 0 {
		reason += fmt.Sprintf(" (%s)", tail[bytes.LastIndexByte(tail, '\n')+1:])
	}
	return reason
}
