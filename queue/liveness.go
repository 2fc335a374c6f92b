package queue

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"scaler/queue/sweep"
	"scaler/queue/wire"
)

// probeTime is how long a pilot that has missed a deadline has to join again. A frozen server
// misses every deadline itself, so a missed one alone proves nothing.
const probeTime = 5 * time.Second

var sessionForm = regexp.MustCompile(`^[A-Z0-9]{1,64}$`)

// liveness tracks which pilots are listening, and how long the others have left to come back.
type liveness struct {
	sessions map[string]wire.Session
	pilots   map[wire.Session]string
	// suspects counts down in ticks rather than by the clock, so that it stands still with the server.
	suspects map[string]int
}

// ServePilots starts answering pilots. Those that the ledger knows have an ack deadline to return.
func (q *Queue) ServePilots(ackDeadline time.Duration) error {
	err := q.do(func() {
		q.ackDeadline = ackDeadline
		q.liveness = liveness{map[string]wire.Session{}, map[wire.Session]string{}, map[string]int{}}
		if q.rollCall.inbox = q.options.Conn.NewInbox() + "."; q.options.Store.Shared {
			q.afterCommit(q.courier.dropOld)
		}
		for _, pilot := range q.state.Pilots() {
			if pilot.Phase.Joined() {
				q.suspect(pilot.ID, ackDeadline)
			}
		}
	})
	conn := q.options.Conn
	onAdvisory := func(message *nats.Msg) {
		tokens := strings.Split(message.Subject, ".")
		q.probe(wire.SessionOf(tokens[len(tokens)-2]))
	}
	_, missedErr := conn.Subscribe("$JS.EVENT.ADVISORY.CONSUMER.MAX_DELIVERIES.*.*", onAdvisory)
	_, inactiveErr := conn.Subscribe("$JS.EVENT.ADVISORY.CONSUMER.DELETED.*.*", onAdvisory)
	return errors.Join(err, missedErr, inactiveErr, q.hearRollCalls(),
		wire.Join.Serve(conn, func(request wire.JoinRequest, respond func(wire.JoinReply, error)) {
			q.post(func() { q.join(request, respond) })
		}),
		serve(q, wire.SendReport, q.report))
}

func (q *Queue) join(request wire.JoinRequest, respond func(wire.JoinReply, error)) {
	if !sessionForm.MatchString(string(request.Session)) {
		respond(wire.JoinReply{}, fmt.Errorf("%q is not a session", request.Session))
		return
	}
	id, err := q.state.Join(request)
	if err != nil {
		q.afterCommit(func(context.Context) { respond(wire.JoinReply{}, err) })
		return
	}
	q.options.Log.Info("pilot joined", "pilot", id, "node", request.Node, "size", request.Size.String(), "leases", len(request.Held))
	q.endSession(id)
	q.liveness.sessions[id], q.liveness.pilots[request.Session] = request.Session, id
	reply := wire.JoinReply{Pilot: id, AckDeadline: q.ackDeadline}
	q.afterCommit(func(ctx context.Context) {
		if err := q.courier.create(ctx, request.Session, reply.AckDeadline); err != nil {
			go q.undelivered(request.Session.Name(), err)
			return
		}
		respond(reply, nil)
	})
}

func (q *Queue) report(report *wire.Report) (wire.None, error) {
	err := q.state.Report(report)
	if err == nil && report.Leaving {
		// Its session ends with its connection: ending it now could cut off the reply.
		q.options.Log.Info("pilot left", "pilot", report.Pilot)
	}
	return wire.None{}, err
}

func (q *Queue) endSession(pilot string) {
	session := q.liveness.sessions[pilot]
	delete(q.liveness.sessions, pilot)
	delete(q.liveness.pilots, session)
	delete(q.liveness.suspects, pilot)
	q.afterCommit(func(ctx context.Context) { q.courier.remove(ctx, session) })
}

// Disconnected tells the queue that the NATS connection with the given name has closed.
func (q *Queue) Disconnected(name string) {
	q.post(func() {
		switch pilot, ok := q.liveness.pilots[wire.SessionOf(name)]; {
		case !ok:
		case q.state.Pilot(pilot).Phase.Joined():
			q.options.Log.Info("pilot disconnected", "pilot", pilot)
			q.suspect(pilot, q.ackDeadline)
		default:
			q.endSession(pilot)
		}
	})
}

func (q *Queue) undelivered(subject string, err error) {
	session := wire.SessionOf(subject)
	q.options.Log.Debug("an order was not delivered", "session", session, "error", err)
	q.probe(session)
}

// probe asks a session's pilot to join again, and gives it up if it does not.
func (q *Queue) probe(session wire.Session) {
	q.post(func() {
		if pilot, ok := q.liveness.pilots[session]; ok {
			q.suspect(pilot, 0)
			_ = q.options.Conn.Publish(session.ProbeSubject(), nil) // unheard is the same as unanswered
		}
	})
}

// suspect gives a pilot no more leases, and gives it up unless it joins within a probe after the wait.
func (q *Queue) suspect(pilot string, wait time.Duration) {
	ticks := int((wait + min(probeTime, q.ackDeadline)) / tick)
	if left, ok := q.liveness.suspects[pilot]; !ok || ticks < left {
		q.liveness.suspects[pilot] = ticks
	}
	q.state.Disconnect(pilot)
	q.notify()
}

func (q *Queue) checkSuspects() {
	for pilot := range q.liveness.suspects {
		if q.liveness.suspects[pilot]--; q.liveness.suspects[pilot] == -1 {
			reason := fmt.Sprintf("pilot %s on %s stopped answering", pilot, q.state.Pilot(pilot).Node)
			go func() { _ = q.EndPilot(pilot, sweep.Lost, reason) }() // it fails only if the queue has stopped
		}
	}
}

// EndPilot gives a pilot up, after taking in whatever it left in its spool.
func (q *Queue) EndPilot(pilot string, ending sweep.Ending, reason string) error {
	if err := q.collectSpool(pilot); err != nil {
		return err
	}
	return q.do(func() {
		if q.state.Pilot(pilot).Phase.Joined() {
			q.options.Log.Warn("pilot given up", "pilot", pilot, "reason", reason)
		}
		q.state.End(pilot, ending, reason)
		q.endSession(pilot)
	})
}
