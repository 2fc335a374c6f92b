package queue

import (
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"scaler/queue/wire"
)

// A NATS cluster that is not ours tells us of no closed connection, and keeps no advisory while we
// are away or when a work queue's node dies. So there, pilots are called by name.

const rollCallsPerDeadline = 6

// rollCall counts the calls that each session has left unanswered.
type rollCall struct {
	inbox  string
	ticks  int
	missed map[wire.Session]int
}

func (q *Queue) hearRollCalls() error {
	_, err := q.options.Conn.Subscribe(q.rollCall.inbox+"*", func(message *nats.Msg) {
		session := wire.Session(strings.TrimPrefix(message.Subject, q.rollCall.inbox))
		if nobodyListens := message.Header.Get("Status") == "503"; nobodyListens {
			q.Disconnected(session.Name())
		} else {
			q.post(func() { delete(q.rollCall.missed, session) })
		}
	})
	return err
}

func (q *Queue) callRollIfDue() {
	if q.rollCall.ticks++; time.Duration(q.rollCall.ticks)*tick < q.ackDeadline/rollCallsPerDeadline {
		return
	}
	missed := map[wire.Session]int{}
	for session := range q.liveness.pilots {
		if missed[session] = q.rollCall.missed[session] + 1; missed[session] == rollCallsPerDeadline+1 {
			go q.probe(session)
		}
		_ = q.options.Conn.PublishRequest(session.CallSubject(), q.rollCall.inbox+string(session), nil) // unsent is unanswered
	}
	q.rollCall.ticks, q.rollCall.missed = 0, missed
}
