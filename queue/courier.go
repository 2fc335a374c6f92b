package queue

import (
	"context"
	"time"

	"github.com/hashicorp/go-hclog"
	lru "github.com/hashicorp/golang-lru/v2"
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
	// whole has the launches that have been read back. A pilot that could not read one would only rejoin for ever.
	whole *lru.Cache[uint64, bool]
}

func newCourier(js jetstream.JetStream, log hclog.Logger) *courier {
	c := &courier{js: js, reader: ledger.NewReader(ledger.Direct(js)), log: log, open: map[wire.Session]bool{}}
	c.whole, _ = lru.New[uint64, bool](4096) // only a size below 1 fails
	return c
}

// dropOld deletes the work queues that earlier servers have left in a NATS cluster.
func (c *courier) dropOld(ctx context.Context) {
	for name := range c.js.StreamNames(ctx).Name() {
		if session := wire.SessionOf(name); session.Name() == name && !c.open[session] {
			go c.drop(ctx, session)
		}
	}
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
	silence := ackDeadline + ackDeadline/10 // it counts from the last sign of life, which came before any cut
	_, err = stream.CreateConsumer(ctx, jetstream.ConsumerConfig{
		Name: wire.Consumer, AckPolicy: jetstream.AckExplicitPolicy, AckWait: silence,
		MaxDeliver: 1, MaxAckPending: -1, InactiveThreshold: ackDeadline,
	})
	return err
}

func (c *courier) remove(ctx context.Context, session wire.Session) {
	if !c.open[session] {
		return
	}
	delete(c.open, session)
	go c.drop(ctx, session) // its node may have died, and never answer
}

func (c *courier) drop(ctx context.Context, session wire.Session) {
	if err := c.js.DeleteStream(ctx, session.Name()); err != nil {
		c.log.Debug("cannot delete a work queue", "error", err)
	}
}

func (c *courier) deliver(ctx context.Context, delivery state.Delivery) (err error) {
	if !c.open[delivery.Session] {
		return nil // the pilot has gone, or has joined again and been sent this anew
	}
	if lease := delivery.Order.Lease; lease != nil {
		if known, _ := c.whole.ContainsOrAdd(lease.Launch, true); !known {
			if _, err := c.reader.Launch(ctx, lease.Launch); err != nil {
				c.whole.Remove(lease.Launch)
				return err
			}
		}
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
