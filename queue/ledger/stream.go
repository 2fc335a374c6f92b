package ledger

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/synadia-io/orbit.go/jetstreamext"
)

// Silence has to repeat before it is believed: a frozen process finds all of its timers expired as
// it thaws, and a cluster that elects a leader answers nobody.
const (
	firstTimeout, lastTimeout = 2 * time.Second, 16 * time.Second
	retryPause                = 250 * time.Millisecond
	patience                  = 2 * time.Minute
)

// ErrFenced means that a write was refused because another server has written since our last.
var ErrFenced = errors.New("another server has taken over the ledger")

// persist repeats an operation until JetStream gives an answer that is final.
func persist[T any](ctx context.Context, operation func(context.Context) (T, error)) (T, error) {
	for waited, timeout := time.Duration(0), firstTimeout; ; waited += retryPause {
		try, cancel := context.WithTimeout(ctx, timeout)
		value, err := operation(try)
		if try.Err() != nil {
			waited, timeout = waited+timeout, min(2*timeout, lastTimeout)
		}
		cancel()
		refusal, refused := errors.AsType[*jetstream.APIError](err)
		if err == nil || refused && refusal.Code < 500 || errors.Is(err, nats.ErrConnectionClosed) || errors.Is(err, ErrFenced) || waited >= patience {
			return value, err
		}
		select {
		case <-ctx.Done():
			return value, ctx.Err()
		case <-time.After(retryPause):
		}
	}
}

// stream is one of the store's streams, with the sequence of its last message.
type stream struct {
	js     jetstream.JetStream
	handle jetstream.Stream
	name   string
	last   uint64
}

// ownerKey is where a stream's metadata names its state directory.
const ownerKey = "scaler.directory"

var errNoStream = jetstream.ErrStreamNotFound

// openStream opens a stream. One that is missing is made only if create is set.
func (s *Store) openStream(ctx context.Context, name, subjects string, create bool) (*stream, error) {
	config := jetstream.StreamConfig{
		Name: name, Subjects: []string{subjects}, Storage: jetstream.FileStorage, AllowDirect: true,
		Replicas: s.options.Replicas, Metadata: map[string]string{ownerKey: s.options.Owner},
	}
	handle, err := persist(ctx, func(ctx context.Context) (jetstream.Stream, error) {
		handle, err := s.js.Stream(ctx, name)
		switch {
		case errors.Is(err, errNoStream) && create:
			return s.js.CreateStream(ctx, config)
		case err == nil && !s.options.Shared && handle.CachedInfo().Config.Subjects[0] != subjects: // it is in format 1
			return s.js.UpdateStream(ctx, config)
		}
		return handle, err
	})
	if err != nil {
		return nil, fmt.Errorf("opening stream %s: %w", name, err)
	} else if s.options.Shared && handle.CachedInfo().Config.Metadata[ownerKey] != s.options.Owner {
		return nil, fmt.Errorf("stream %s is not this state directory's: give each directory a NATS account of its own", name)
	}
	return &stream{js: s.js, handle: handle, name: name, last: handle.CachedInfo().State.LastSeq}, nil
}

// append returns once the message is on disk, right after our last. That expectation keeps out a
// server that has been replaced, and makes it harmless to send the message again.
func (s *stream) append(ctx context.Context, subject string, payload []byte) error {
	_, err := persist(ctx, func(ctx context.Context) (*jetstream.PubAck, error) {
		ack, err := s.js.Publish(ctx, subject, payload, jetstream.WithExpectLastSequence(s.last))
		if refusal, refused := errors.AsType[*jetstream.APIError](err); !refused || refusal.Code >= 500 {
			return ack, err
		}
		switch there, getErr := askLeader(ctx, s.js, s.name, ">", s.last+1); {
		case getErr != nil || there == nil: // an earlier try may be on its way
			return nil, errors.New(err.Error())
		case there.Sequence != s.last+1 || !bytes.Equal(there.Data, payload):
			return nil, ErrFenced
		}
		return nil, nil
	})
	if err == nil {
		s.last++
	}
	return err
}

// seize appends a message whatever came before, so that the last writer's next one is refused.
func (s *stream) seize(ctx context.Context, subject string, payload []byte) error {
	ack, err := persist(ctx, func(ctx context.Context) (*jetstream.PubAck, error) {
		info, err := s.handle.Info(ctx)
		if err != nil {
			return nil, err
		}
		ack, err := s.js.Publish(ctx, subject, payload, jetstream.WithExpectLastSequence(info.State.LastSeq))
		if err != nil {
			return nil, errors.New(err.Error()) // no refusal is final
		}
		return ack, nil
	})
	if err == nil {
		s.last = ack.Sequence
	}
	return err
}

// state describes the stream, and counts the messages of each subject that matches the filter, if one is given.
func (s *stream) state(ctx context.Context, filter ...jetstream.StreamInfoOpt) (jetstream.StreamState, error) {
	info, err := persist(ctx, func(ctx context.Context) (*jetstream.StreamInfo, error) { return s.handle.Info(ctx, filter...) })
	if err != nil {
		return jetstream.StreamState{}, err
	}
	return info.State, nil
}

func (s *stream) subjects(ctx context.Context) ([]string, error) {
	state, err := s.state(ctx, jetstream.WithSubjectFilter(">"))
	return slices.Sorted(maps.Keys(state.Subjects)), err
}

func (s *stream) purge(ctx context.Context, which ...jetstream.StreamPurgeOpt) error {
	_, err := persist(ctx, func(ctx context.Context) (struct{}, error) { return struct{}{}, s.handle.Purge(ctx, which...) })
	return err
}

// fetch returns up to count messages of a subject, from seq on: about a megabyte at most, and none only if there is none.
func fetch(ctx context.Context, js jetstream.JetStream, stream, subject string, seq uint64, count int) ([]*jetstream.RawStreamMsg, error) {
	return persist(ctx, func(ctx context.Context) (found []*jetstream.RawStreamMsg, err error) {
		messages, err := jetstreamext.GetBatch(ctx, js, stream, count,
			jetstreamext.GetBatchSeq(seq), jetstreamext.GetBatchSubject(subject), jetstreamext.GetBatchMaxBytes(batchBytes))
		if err != nil {
			return nil, err
		}
		for message, err := range messages {
			if err != nil {
				break
			}
			found = append(found, message)
		}
		if found != nil {
			return found, nil
		}
		message, err := askLeader(ctx, js, stream, subject, seq)
		if message != nil {
			found = append(found, message)
		}
		return found, err
	})
}

// askLeader returns the first message of a subject from seq on, or nil. The library would ask any
// replica, and one that lags says that there is none.
func askLeader(ctx context.Context, js jetstream.JetStream, stream, subject string, seq uint64) (*jetstream.RawStreamMsg, error) {
	request, _ := json.Marshal(map[string]any{"seq": seq, "next_by_subj": subject}) // plain values cannot fail
	answer, err := js.Conn().RequestWithContext(ctx, "$JS.API.STREAM.MSG.GET."+stream, request)
	if err != nil {
		return nil, err
	}
	var reply struct {
		Error   *jetstream.APIError
		Message struct {
			Subject string
			Seq     uint64
			Data    []byte
		}
	}
	switch err := json.Unmarshal(answer.Data, &reply); {
	case err != nil:
		return nil, err
	case reply.Error == nil:
		return &jetstream.RawStreamMsg{Subject: reply.Message.Subject, Sequence: reply.Message.Seq, Data: reply.Message.Data}, nil
	case reply.Error.ErrorCode == jetstream.JSErrCodeMessageNotFound:
		return nil, nil
	}
	return nil, reply.Error
}
