package queue

import (
	"context"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats.go/jetstream"

	"scaler/internal/codec"
	"scaler/queue/ledger"
	"scaler/queue/state"
	"scaler/queue/wire"
)

// courier keeps the pilots' work queues and publishes orders to them. They live in memory, since
// the ledger can rebuild them. It belongs to the committing goroutine.
type courier struct {
	js     jetstream.JetStream
	reader *ledger.Reader
	log    hclog.Logger
	open   map[wire.Session]bool
}

// create makes a session's work queue. Each message is delivered once: JetStream announces a missed
// deadline, and the queue decides where the tasks go.
func (c *courier) create(ctx context.Context, session wire.Session, ackDeadline time.Duration) error {
	stream, err := c.js.CreateStream(ctx, jetstream.StreamConfig{
		Name: session.Name(), Subjects: []string{session.Name()},
		Storage: jetstream.MemoryStorage, Retention: jetstream.WorkQueuePolicy,
	})
	if err != nil {
		return err
	}
	c.open[session] = true
	_, err = stream.CreateConsumer(ctx, jetstream.ConsumerConfig{
		Name: wire.Consumer, AckPolicy: jetstream.AckExplicitPolicy, AckWait: ackDeadline,
		MaxDeliver: 1, MaxAckPending: -1, InactiveThreshold: ackDeadline,
	})
	return err
}

func (c *courier) remove(ctx context.Context, session wire.Session) {
	if !c.open[session] {
		return
	}
	delete(c.open, session)
	if err := c.js.DeleteStream(ctx, session.Name()); err != nil {
		c.log.Warn("cannot delete a work queue", "error", err)
	}
}

func (c *courier) deliver(ctx context.Context, delivery state.Delivery) (err error) {
	if !c.open[delivery.Session] {
		return nil // the pilot has gone, or has joined again and been sent this anew
	}
	if lease := delivery.Order.Lease; lease != nil {
		for i := range lease.Tasks {
			task := &lease.Tasks[i]
			if task.Values, err = c.reader.Values(ctx, delivery.Rows, task.Position); err != nil {
				return err
			}
		}
	}
	_, err = c.js.PublishAsync(delivery.Session.Name(), codec.Marshal(delivery.Order))
	return err
}
