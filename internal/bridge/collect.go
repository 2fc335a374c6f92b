package bridge

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"scaler/internal/server"
	"scaler/queue/client"
	"scaler/queue/ledger"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

const (
	monitorEvery = 500 * time.Millisecond
	eventBytes   = 1 << 20
)

// event is a header on the second pipe. Its body has outcomes, any of which may come more than once.
type event struct {
	Sweep  int    `json:"sweep,omitempty"`
	Notice string `json:"notice,omitempty"`
	// Halt says why no more outcomes will come for the sweep or, with none, for any.
	Halt string `json:"halt,omitempty"`
}

// collector sends Python what becomes of the calls that it waits for.
type collector struct {
	*bridge
	mu     sync.Mutex
	wanted map[int]*interest
}

type interest struct {
	// stirs counts the reasons to look at the sweep, of which the monitor has seen the end of calm.
	stirs, calm int
	cancelled   int
	told        []string
}

func newCollector(b *bridge) *collector { return &collector{bridge: b, wanted: map[int]*interest{}} }

func (c *collector) want(sweepID int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.wanted[sweepID] = &interest{stirs: 1}
}

// expect notes that a sweep is about to have more tasks.
func (c *collector) expect(sweepID int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if i := c.wanted[sweepID]; i != nil {
		i.stirs = i.calm + 2 // the first look may come before they do
	}
}

func (c *collector) forget(sweepID int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.wanted, sweepID)
}

func (c *collector) isWanted(sweepID int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.wanted[sweepID] != nil
}

func (c *collector) connect(ctx context.Context) (*server.Connection, error) {
	return c.site.Connector.Connect(ctx, server.Intent{Purpose: server.Read})
}

// outcomes gathers those of one sweep into events.
type outcomes struct {
	to    *outlet
	sweep int
	body  []byte
}

func (o *outcomes) add(ctx context.Context, c *client.Client, sweepID int, attempt ledger.Attempt, why string) error {
	if sweepID != o.sweep || len(o.body) > eventBytes {
		if err := o.flush(); err != nil {
			return err
		}
	}
	value, err := c.Value(ctx, attempt)
	kind := raised
	switch {
	case errors.Is(err, ledger.ErrMissing):
		return nil
	case attempt.Next == sweep.Done:
		kind = returned
	case attempt.Next == sweep.Cancelled:
		kind, value = cancelled, []byte(why)
	case value == nil:
		kind, value = failed, []byte(why)
	}
	o.sweep, o.body = sweepID, appendOutcome(o.body, attempt.Task, kind, value)
	return err
}

func (o *outcomes) flush() (err error) {
	if len(o.body) > 0 {
		err, o.body = o.to.send(event{Sweep: o.sweep}, o.body), o.body[:0]
	}
	return err
}

func (c *collector) tail(ctx context.Context, after uint64) error {
	conn, err := c.connect(ctx)
	if err != nil {
		return err
	}
	defer func() { conn.Conn().Close() }()
	out := outcomes{to: c.events}
	return conn.Tail(ctx, after, c.isWanted, func(sweepID int, attempt ledger.Attempt) error {
		return out.add(ctx, conn.Client, sweepID, attempt, attempt.Why())
	}, out.flush)
}

// collect sends the outcomes that a sweep has, and from then on the rest.
func (b *bridge) collect(ctx context.Context, name string, positions []int) error {
	d, err := client.Call(ctx, b.conn.Client, wire.Describe, name)
	if err != nil {
		return err
	}
	spans, err := d.Rows.Select(rangesOf(positions))
	if err != nil {
		return err
	}
	b.collector.want(d.ID)
	b.background.Go(func() { // Python may be too busy to read them until it has its answer
		conn, err := b.collector.connect(ctx)
		if err == nil {
			err = b.sendListed(ctx, conn.Client, d, spans, sweep.Done, sweep.Failed, sweep.Cancelled)
			conn.Conn().Close()
		}
		if err != nil && ctx.Err() == nil {
			_ = b.events.send(event{Sweep: d.ID, Halt: err.Error()}, nil)
		}
	})
	return nil
}

func (b *bridge) sendListed(ctx context.Context, c *client.Client, d wire.Description, spans sweep.Spans, states ...sweep.State) error {
	out := outcomes{to: b.events}
	err := c.Tasks(ctx, d, spans, states, func(task client.Task) error {
		task.Last.Task, task.Last.Next = task.Position, task.State
		return out.add(ctx, c, d.ID, task.Last, task.Why())
	})
	return cmp.Or(err, out.flush())
}

// monitor shows the server that the owner lives, and looks for what the ledger's results do not say.
func (c *collector) monitor(ctx context.Context) error {
	conn, err := c.connect(ctx)
	if err != nil {
		return err
	}
	defer func() { conn.Conn().Close() }()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(monitorEvery):
		}
		if _, err := client.Call(ctx, conn.Client, wire.Own, c.owner); err != nil {
			return err
		}
		c.mu.Lock()
		stirred := maps.Clone(c.wanted)
		maps.DeleteFunc(stirred, func(_ int, i *interest) bool { return i.stirs == i.calm })
		c.mu.Unlock()
		for sweepID, i := range stirred {
			if err := c.look(ctx, conn.Client, sweepID, i); err != nil {
				c.forget(sweepID)
				if err := c.events.send(event{Sweep: sweepID, Halt: err.Error()}, nil); err != nil {
					return err
				}
			}
		}
	}
}

// look returns an error if there is no point in waiting for the sweep.
func (c *collector) look(ctx context.Context, conn *client.Client, sweepID int, i *interest) error {
	p, err := client.Call(ctx, conn, wire.Peek, sweepID)
	if err != nil {
		return err
	}
	if n := p.Tasks[sweep.Cancelled]; n != i.cancelled { // a task that never started has no result
		d, err := client.Call(ctx, conn, wire.Describe, p.Handle())
		if i.cancelled = n; err != nil {
			return err
		} else if err := c.sendListed(ctx, conn, d, d.Rows.All(), sweep.Cancelled); err != nil {
			return err
		}
	}
	if p.Tasks.Unfinished() == 0 {
		c.mu.Lock()
		defer c.mu.Unlock()
		i.calm++
		return nil
	} else if p.Server.Down || client.StandsStill(p) {
		return c.front.WhyUnfinished(p)
	}
	notices := client.Notices(p)
	for _, notice := range notices {
		if !slices.Contains(i.told, notice) && p.Waiting == "" {
			err = cmp.Or(err, c.events.send(event{Notice: notice}, nil))
		}
	}
	i.told = notices
	return err
}
