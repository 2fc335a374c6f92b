package server

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats.go"

	"scaler/configs"
	"scaler/internal/units"
	"scaler/queue/ledger"
	"scaler/queue/wire"
)

const (
	beatEvery = time.Second
	// censusWait is how long clients have to say that they are there.
	censusWait = 150 * time.Millisecond
)

// external is a NATS cluster that somebody else runs.
type external struct {
	cluster wire.External
	conn    *wire.Conn
	closed  chan error
}

func reconnecting(log hclog.Logger) []nats.Option {
	return []nats.Option{
		nats.MaxReconnects(-1), nats.ReconnectWait(100 * time.Millisecond), nats.PingInterval(2 * time.Second), nats.SyncQueueLen(ledger.SyncQueueLen),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { log.Warn("connection to NATS", "error", err) }),
	}
}

func connectExternal(cluster wire.External, epoch int, log hclog.Logger) (*external, error) {
	b := &external{cluster: cluster, conn: &wire.Conn{Epoch: epoch}, closed: make(chan error, 1)}
	conn, err := cluster.Connect(append(reconnecting(log),
		nats.ReconnectHandler(func(conn *nats.Conn) {
			log.Warn("moved to another NATS server", "address", conn.ConnectedAddr())
			_ = conn.Publish(wire.BeatSubject, []byte(strconv.Itoa(epoch+1))) // requests may have been lost, so all connect anew
		}),
		nats.ClosedHandler(func(conn *nats.Conn) {
			b.closed <- fmt.Errorf("the NATS cluster of queue.url closed the connection: %w", conn.LastError())
		}),
	)...)
	if err != nil {
		return nil, err
	} else if most := conn.MaxPayload(); most < ledger.MaxMessage {
		conn.Close()
		return nil, fmt.Errorf("the NATS cluster of queue.url takes messages of %s: it needs max_payload: 32MB", units.FormatSize(most))
	}
	b.conn.Conn = conn
	return b, nil
}

func (b *external) connection() *wire.Conn { return b.conn }
func (b *external) failed() <-chan error   { return b.closed }

// onDisconnect leaves that to the queue's roll call.
func (*external) onDisconnect(func(string)) error { return nil }

func (b *external) admit(access *wire.Access, _ endpoint, _ string) (endpoint, error) {
	access.External = b.cluster
	go func() {
		for ; !b.conn.IsClosed(); time.Sleep(beatEvery) {
			_ = b.conn.Publish(wire.BeatSubject, []byte(strconv.Itoa(b.conn.Epoch))) // the next may get through
		}
	}()
	return endpoint{}, nil
}

func (b *external) clients() (n int) {
	answers, err := b.conn.SubscribeSync(b.conn.NewInbox())
	if err != nil {
		return 0
	}
	defer func() { _ = answers.Unsubscribe() }() // it fails only if all are gone
	for err = b.conn.PublishRequest(wire.CensusSubject, answers.Subject, nil); err == nil; {
		if _, err = answers.NextMsg(censusWait); err == nil {
			n++
		}
	}
	return n
}

func (b *external) stop() {
	_ = b.conn.FlushTimeout(time.Second) // the last replies, if they can still be sent
	b.conn.Close()
}

// chooseQueue returns the external cluster that holds the directory's queue, if one does. A queue cannot move.
func chooseQueue(last *setup, asked configs.Choices) (wire.External, error) {
	switch wanted := asked.Files.Queue; {
	case last == nil:
		return wanted, nil
	case wanted.URL == "":
		return last.Choices.Files.Queue, nil
	case last.Choices.Files.Queue.URL == "":
		return wanted, errors.New("this state directory keeps its queue in itself: give queue.url a new one, with --dir")
	default:
		return wanted, nil
	}
}
