package ledger

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"scaler/internal/codec"
)

// ErrCutOff means that a Tail has lost its server, and can go on with the next.
var ErrCutOff = errors.New("lost the server")

func decodeBatch(seq uint64, payload []byte) (*Batch, error) {
	var batch Batch
	if err := codec.Unmarshal(payload, &batch); err != nil || batch.Format < 1 || batch.Format > Format {
		return nil, fmt.Errorf("ledger message %d is not in format %d or an earlier one: use the version of scaler that wrote this state directory", seq, Format)
	}
	return &batch, nil
}

// Tail visits each batch with outcomes after the given one, as soon as it is on disk. It returns only with an error.
func Tail(ctx context.Context, conn *nats.Conn, after uint64, visit Visitor) error {
	js, err := jetstream.New(conn)
	if err != nil {
		return err
	}
	consumer, err := js.OrderedConsumer(ctx, ledgerStream, jetstream.OrderedConsumerConfig{
		DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: after + 1, MaxResetAttempts: 1, FilterSubjects: []string{outcomeSubjects},
	})
	if err != nil {
		return errors.Join(ErrCutOff, err)
	}
	messages, err := consumer.Messages(jetstream.PullMaxMessages(64))
	if err != nil {
		return errors.Join(ErrCutOff, err)
	}
	defer messages.Stop()
	defer context.AfterFunc(ctx, messages.Stop)()
	for {
		message, err := messages.Next()
		if err != nil {
			return errors.Join(ErrCutOff, err)
		}
		origin, err := message.Metadata()
		if err != nil {
			return err
		}
		batch, err := decodeBatch(origin.Sequence.Stream, message.Data())
		if err == nil {
			err = visit(origin.Sequence.Stream, len(message.Data()), batch)
		}
		if err != nil {
			return err
		}
	}
}
