// Package client is how programs use the queue: submit sweeps, follow them, and read their tasks and output.
package client

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"scaler/queue/ledger"
	"scaler/queue/wire"
)

const (
	requestTimeout = 2 * time.Minute
	maxTries       = 4
)

// Client talks to a server, and to its successor if that one goes. It serves one goroutine.
type Client struct {
	conn   *wire.Conn
	redial func(context.Context) (*wire.Conn, error)
	reader *ledger.Reader
}

// New returns a client that starts on conn, and calls redial when a connection fails.
func New(conn *wire.Conn, redial func(context.Context) (*wire.Conn, error)) *Client {
	c := &Client{conn: conn, redial: redial}
	c.reader = ledger.NewReader(func(ctx context.Context, operation func(context.Context, jetstream.JetStream) error) error {
		return c.retry(ctx, func(ctx context.Context) error {
			js, err := jetstream.New(c.conn.Conn)
			if err != nil {
				return err
			}
			return operation(ctx, js)
		})
	})
	return c
}

// Conn is the present connection.
func (c *Client) Conn() *wire.Conn { return c.conn }

func (c *Client) retry(ctx context.Context, operation func(context.Context) error) error {
	for try := 1; ; try++ {
		attempt, cancel := context.WithTimeout(ctx, requestTimeout)
		err := operation(attempt)
		cancel()
		if _, refused := errors.AsType[*wire.Refusal](err); err == nil || refused {
			return err
		} else if ctx.Err() != nil {
			return ctx.Err()
		} else if try == maxTries {
			return fmt.Errorf("talking to the server: %w", err)
		}
		if err := c.reconnect(ctx); err != nil {
			return err
		}
	}
}

func (c *Client) reconnect(ctx context.Context) error {
	c.conn.Close()
	conn, err := c.redial(ctx)
	if err == nil {
		c.conn = conn
	}
	return err
}

// Call makes a request, again on a new connection if it gets no answer.
func Call[Request, Reply any](ctx context.Context, c *Client, method wire.Method[Request, Reply], request Request) (reply Reply, err error) {
	err = c.retry(ctx, func(ctx context.Context) (err error) {
		reply, err = method.Call(ctx, c.conn, request)
		return err
	})
	return reply, err
}
