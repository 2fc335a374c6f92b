// Package wire is the protocol between the server, its pilots and its clients: how to connect, and
// what can be asked. Unlike the ledger's format it may change freely, along with Protocol.
package wire

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"

	"scaler/internal/codec"
)

// Protocol is the version that both ends must share.
const Protocol = 2

// Refusal is the server's answer that a request cannot be met. Asking again will not help.
type Refusal struct {
	Message string
	// Closing says that the server is on its way out, and that its successor may accept.
	Closing bool
	// Differs says how a sweep of that name exists already, if that is the reason.
	Differs string
}

func (r *Refusal) Error() string { return r.Message }

// ErrClosing refuses new work to a server that is shutting down.
var ErrClosing = &Refusal{Message: "the server is shutting down: try again in a moment", Closing: true}

// ErrNoRoom refuses new work while nothing can be written.
var ErrNoRoom = &Refusal{Message: "the disk or quota that holds the state directory is full: make room there, or remove sweeps with `scaler rm`"}

// IsClosing reports whether err is ErrClosing, as it arrives over the wire.
func IsClosing(err error) bool {
	refusal, ok := errors.AsType[*Refusal](err)
	return ok && refusal.Closing
}

// Method is a request and its reply, named by its NATS subject. Every method may safely be repeated.
type Method[Request, Reply any] string

// None is an empty request or reply.
type None struct{}

type envelope[Reply any] struct {
	Reply   Reply
	Refusal *Refusal
}

// Call asks the server. Any error but a *Refusal leaves it unknown whether the request was met.
func (m Method[Request, Reply]) Call(ctx context.Context, conn *Conn, request Request) (Reply, error) {
	var answer envelope[Reply]
	message, err := conn.RequestWithContext(ctx, conn.subject(string(m)), codec.Marshal(request))
	if err == nil {
		err = codec.Unmarshal(message.Data, &answer)
	}
	if err == nil && answer.Refusal != nil {
		err = answer.Refusal
	}
	return answer.Reply, err
}

// Serve calls handle for each request, one at a time. It may respond later, from any goroutine.
func (m Method[Request, Reply]) Serve(conn *Conn, handle func(request Request, respond func(Reply, error))) error {
	_, err := conn.Subscribe(conn.subject(string(m)), func(message *nats.Msg) {
		respond := func(reply Reply, err error) {
			answer := envelope[Reply]{Reply: reply}
			if refusal, ok := errors.AsType[*Refusal](err); ok {
				answer.Refusal = &Refusal{Message: err.Error(), Closing: refusal.Closing, Differs: refusal.Differs}
			} else if err != nil {
				answer.Refusal = &Refusal{Message: err.Error()}
			}
			_ = message.Respond(codec.Marshal(answer)) // a caller that hears nothing asks again
		}
		var request Request
		if err := codec.Unmarshal(message.Data, &request); err != nil {
			var none Reply
			respond(none, fmt.Errorf("the server cannot read a %s request; is it another version of scaler? %w", m, err))
			return
		}
		handle(request, respond)
	})
	return err
}
