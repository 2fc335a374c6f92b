package ledger

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"scaler/internal/codec"
)

const (
	ledgerStream  = "LEDGER"
	ledgerSubject = "ledger"
	dataStream    = "DATA"

	launchKind = "launch"
	rowsKind   = "rows"
	outputKind = "output"

	// A full disk gets no answer from JetStream, only silence. So does a frozen process, whose
	// timers all expire as it thaws, which is why silence must repeat before it is believed.
	writeTimeout = 20 * time.Second
	writeTries   = 3

	markForm = "%020d %020d\n"
)

func dataSubject(key, kind string) string { return "data." + key + "." + kind }

// Store is the single writer of the two streams.
type Store struct {
	js           jetstream.JetStream
	ledger, data jetstream.Stream
	// mark remembers how far the streams reached, as JetStream can lose a tail without a word. It is
	// written after them and never synced, so it can lag but cannot lead.
	mark *os.File
	end  Position
}

// Open opens the streams, creating them on first use. The NATS server must sync every write.
func Open(ctx context.Context, js jetstream.JetStream, markPath string) (*Store, error) {
	mark, err := os.OpenFile(markPath, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	s := &Store{js: js, mark: mark}
	var reached Position
	_, _ = fmt.Fscanf(mark, "%d %d", &reached.Ledger, &reached.Data) // empty before the first commit
	if s.ledger, err = openStream(ctx, js, ledgerStream, ledgerSubject, reached.Ledger); err == nil {
		s.data, err = openStream(ctx, js, dataStream, dataSubject("*", "*"), reached.Data)
	}
	if err != nil {
		return nil, errors.Join(err, mark.Close())
	}
	s.end = Position{Ledger: s.ledger.CachedInfo().State.LastSeq, Data: s.data.CachedInfo().State.LastSeq}
	return s, nil
}

func openStream(ctx context.Context, js jetstream.JetStream, name, subject string, reached uint64) (jetstream.Stream, error) {
	stream, err := js.Stream(ctx, name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		if reached > 0 {
			return nil, damaged("stream %s, which held %d messages, is missing", name, reached)
		}
		stream, err = js.CreateStream(ctx, jetstream.StreamConfig{
			Name: name, Subjects: []string{subject}, Storage: jetstream.FileStorage, AllowDirect: true,
		})
	}
	if err != nil {
		return nil, fmt.Errorf("opening stream %s: %w", name, err)
	}
	if last := stream.CachedInfo().State.LastSeq; last < reached {
		return nil, damaged("stream %s ends at message %d, but %d were written", name, last, reached)
	}
	return stream, nil
}

func damaged(format string, args ...any) error {
	return fmt.Errorf("the state directory is damaged: %s; restore it from a backup, or start afresh with another --dir",
		fmt.Sprintf(format, args...))
}

// Close releases the store.
func (s *Store) Close() error { return s.mark.Close() }

// End is the position of the last commit.
func (s *Store) End() Position { return s.end }

// Commit returns once the draft is on disk. After an error the store must not be used again.
func (s *Store) Commit(ctx context.Context, draft *Draft) (err error) {
	if draft.Empty() {
		return nil
	}
	write := func(stream jetstream.Stream, subject string, payload []byte, last *uint64) {
		if err == nil {
			err = s.append(ctx, stream, subject, payload, *last)
			*last++
		}
	}
	for _, message := range draft.data {
		if message.encoded == nil {
			message.encoded = codec.Marshal(message.pieces)
		}
		write(s.data, message.subject, message.encoded, &s.end.Data)
	}
	for _, batch := range draft.Batches {
		write(s.ledger, ledgerSubject, codec.Marshal(batch), &s.end.Ledger)
	}
	if err == nil {
		_, err = s.mark.WriteAt(fmt.Appendf(nil, markForm, s.end.Ledger, s.end.Data), 0)
	}
	if err != nil {
		return fmt.Errorf("writing the ledger (is the disk or your quota full?): %w", err)
	}
	return nil
}

func (s *Store) append(ctx context.Context, stream jetstream.Stream, subject string, payload []byte, last uint64) (err error) {
	for try := range writeTries {
		attempt, cancel := context.WithTimeout(ctx, writeTimeout)
		_, err = s.js.Publish(attempt, subject, payload, jetstream.WithExpectLastSequence(last))
		cancel()
		if errors.Is(err, context.DeadlineExceeded) {
			continue
		}
		if err != nil && try > 0 { // refused, perhaps because the try that timed out did land
			if info, infoErr := stream.Info(ctx); infoErr == nil && info.State.LastSeq == last+1 {
				return nil
			}
		}
		break
	}
	return err
}

// Size is the number of bytes that the streams hold.
func (s *Store) Size(ctx context.Context) (int64, error) {
	var size int64
	for _, stream := range []jetstream.Stream{s.ledger, s.data} {
		info, err := stream.Info(ctx)
		if err != nil {
			return 0, err
		}
		size += int64(info.State.Bytes)
	}
	return size, nil
}

// Keys lists the submissions that have messages in DATA.
func (s *Store) Keys(ctx context.Context) (map[string]bool, error) {
	info, err := s.data.Info(ctx, jetstream.WithSubjectFilter(dataSubject("*", "*")))
	if err != nil {
		return nil, err
	}
	keys := map[string]bool{}
	for subject := range info.State.Subjects {
		keys[strings.Split(subject, ".")[1]] = true
	}
	return keys, nil
}

// Discard deletes a submission's messages, and overwrites its launch on disk.
func (s *Store) Discard(ctx context.Context, key string) error {
	launch, err := s.data.GetLastMsgForSubject(ctx, dataSubject(key, launchKind))
	if err == nil {
		err = s.data.SecureDeleteMsg(ctx, launch.Sequence)
	}
	if err != nil && !errors.Is(err, jetstream.ErrMsgNotFound) {
		return err
	}
	return s.data.Purge(ctx, jetstream.WithPurgeSubject(dataSubject(key, "*")))
}
