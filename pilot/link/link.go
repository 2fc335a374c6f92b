// Package link keeps a pilot joined to whichever server owns the state directory, and pulls its orders.
package link

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	mathrand "math/rand/v2"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"scaler/internal/codec"
	"scaler/queue/ledger"
	"scaler/queue/wire"
)

const (
	requestTimeout = time.Minute
	// maxRedialWait leaves time to answer the server's probe.
	maxRedialWait = 2 * time.Second
	orderBuffer   = 8192
)

// ErrNoServer means that there is no session at the moment.
var ErrNoServer = errors.New("no connection to the server")

// Config says who joins, and where.
type Config struct {
	AccessFile string
	// Offer is the pilot's part of every request to join.
	Offer wire.JoinRequest
	// Deadline is when tasks must stop, or zero for never.
	Deadline time.Time
	// Obey is called for one order at a time.
	Obey func(context.Context, wire.Order, *ledger.Reader) error
	Log  hclog.Logger
}

// Link is a pilot's line to the server.
type Link struct {
	Config
	// Joined signals each new session.
	Joined chan struct{}

	mu        sync.Mutex
	conn      *wire.Conn
	hasJoined bool
	downSince time.Time
	lastError error
	// leases holds the message of each lease that has not been acknowledged.
	leases map[int]*nats.Msg
}

// New returns a link, which joins once it runs.
func New(config Config) *Link {
	config.Offer.Instance, config.Offer.PID = rand.Text(), os.Getpid()
	return &Link{Config: config, Joined: make(chan struct{}, 1), downSince: time.Now(), leases: map[int]*nats.Msg{}}
}

// IsRefusal reports whether an error means that the server has given the pilot up, and wants none of its results.
func IsRefusal(err error) bool {
	_, refused := errors.AsType[*wire.Refusal](err)
	return refused
}

// Run opens one session after another, until the context ends or the server refuses the pilot.
func (l *Link) Run(ctx context.Context) error {
	for wait := time.Duration(0); ; wait = min(max(2*wait, 100*time.Millisecond), maxRedialWait) {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(wait/2 + mathrand.N(wait/2+1)): // thousands may be reconnecting
		}
		err := l.session(ctx)
		if IsRefusal(err) || errors.Is(err, wire.ErrOtherProtocol) {
			return err
		}
		if l.sessionEnded(err) && ctx.Err() == nil {
			l.Log.Warn("lost the server; tasks carry on", "error", err)
			wait = 0
		}
	}
}

func (l *Link) sessionEnded(err error) (hadJoined bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if hadJoined = l.conn != nil; hadJoined {
		l.conn, l.downSince = nil, time.Now()
	}
	l.lastError = err
	return hadJoined
}

func (l *Link) session(ctx context.Context) error {
	session := wire.Session(rand.Text())
	conn, err := wire.Dial(ctx, l.AccessFile, session.Name())
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, err := conn.Subscribe(session.ProbeSubject(), func(*nats.Msg) { conn.Close() }); err != nil {
		return err
	}
	if err := conn.AnswerAt(session.CallSubject()); err != nil {
		return err
	}
	reply, err := l.join(ctx, conn, session)
	if err != nil {
		return err
	}
	return l.pull(ctx, conn, session, reply.AckDeadline)
}

func (l *Link) join(ctx context.Context, conn *wire.Conn, session wire.Session) (wire.JoinReply, error) {
	l.mu.Lock()
	request := l.Offer
	request.Session, request.Held = session, slices.Collect(maps.Keys(l.leases))
	l.mu.Unlock()
	if !l.Deadline.IsZero() {
		request.Life = max(time.Until(l.Deadline), 1)
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	reply, err := wire.Join.Call(ctx, conn, request)
	if err != nil {
		return reply, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.hasJoined {
		l.Log.Info("joined the server again")
	}
	l.Offer.Pilot, l.conn, l.hasJoined = reply.Pilot, conn, true
	select {
	case l.Joined <- struct{}{}:
	default:
	}
	return reply, nil
}

// pull obeys orders until the session fails. It makes its own pull requests: the library's need
// heartbeats, which cost a server with thousands of pilots a quarter of a core.
func (l *Link) pull(ctx context.Context, conn *wire.Conn, session wire.Session, ackDeadline time.Duration) error {
	js, err := jetstream.New(conn.Conn)
	if err != nil {
		return err
	}
	reader := ledger.NewReader(ledger.Direct(js))
	inbox, orders := conn.NewInbox(), make(chan *nats.Msg, orderBuffer)
	if _, err := conn.ChanSubscribe(inbox, orders); err != nil {
		return err
	}
	closed := conn.StatusChanged(nats.CLOSED)
	const beats = 6
	request, _ := json.Marshal(map[string]any{"batch": 1 << 20, "expires": 2 * ackDeadline}) // plain numbers cannot fail
	subject := fmt.Sprintf("$JS.API.CONSUMER.MSG.NEXT.%s.%s", session.Name(), wire.Consumer)
	ticker := time.NewTicker(ackDeadline / beats)
	defer ticker.Stop()
	err = conn.PublishRequest(subject, inbox, request)
	for beat := 0; err == nil; {
		select {
		case message := <-orders:
			err = l.receive(ctx, message, reader)
		case <-ticker.C:
			l.markInProgress()
			if beat++; beat%beats == 0 {
				err = conn.PublishRequest(subject, inbox, request)
			}
		case <-closed:
			err = nats.ErrConnectionClosed
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return err
}

func (l *Link) receive(ctx context.Context, message *nats.Msg, reader *ledger.Reader) error {
	switch status := message.Header.Get("Status"); status {
	case "":
	case "408": // a pull expired, and a later one has taken over
		return nil
	default:
		return fmt.Errorf("the work queue is gone (%s %s)", status, message.Header.Get("Description"))
	}
	var order wire.Order
	if err := codec.Unmarshal(message.Data, &order); err != nil {
		return err
	}
	if !l.hold(order, message) {
		_ = message.Ack() // a lost ack costs a probe, nothing more
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err := l.Obey(ctx, order, reader)
	if err != nil && order.Lease != nil { // the next session must be sent it in full
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.leases, order.Lease.ID)
	}
	return err
}

// hold keeps a message unacknowledged if it stands for a lease with unreported tasks.
func (l *Link) hold(order wire.Order, message *nats.Msg) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	id := order.Renew
	if order.Lease != nil {
		id = order.Lease.ID
	} else if l.leases[id] == nil {
		return false
	}
	message.Data = nil
	l.leases[id] = message
	return true
}

func (l *Link) markInProgress() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, message := range l.leases {
		_ = message.InProgress() // fails for a message of an earlier session, which is about to be renewed
	}
}

// Acknowledge closes leases whose every task has been reported.
func (l *Link) Acknowledge(leases []int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, id := range leases {
		_ = l.leases[id].Ack() // as above
		delete(l.leases, id)
	}
}

// Report returns once the server has the report on disk. If it cannot tell, it ends the session.
func (l *Link) Report(ctx context.Context, report *wire.Report) error {
	l.mu.Lock()
	conn := l.conn
	l.mu.Unlock()
	if conn == nil {
		return ErrNoServer
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, err := wire.SendReport.Call(ctx, conn, report)
	if err != nil {
		conn.Close()
	}
	return err
}

// Condition is how a link stands.
type Condition struct {
	ID                   string
	Connected, HasJoined bool
	DownSince            time.Time
	LastError            error
}

// Condition returns how the link stands.
func (l *Link) Condition() Condition {
	l.mu.Lock()
	defer l.mu.Unlock()
	return Condition{l.Offer.Pilot, l.conn != nil, l.hasJoined, l.downSince, l.lastError}
}
