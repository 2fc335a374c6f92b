package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
)

// A snapshot is stored twice, in streams of their own, so that no damaged block or lost stream takes
// all state with it. Its pieces have the subject snapshotN.SEQ.CHECKSUM.

// Snapshot is the fold of the ledger up to and including batch Seq.
type Snapshot struct {
	Seq   uint64
	State []byte
	// Sweeps are those that exist, in ascending order. None was submitted before batch Oldest.
	Sweeps []int
	Oldest uint64
}

func (s *Store) openSnapshots(ctx context.Context, create bool) (err error) {
	for i, opened := range s.snapshots {
		if name := fmt.Sprint("SNAPSHOT", i+1); opened == nil {
			if s.snapshots[i], err = s.openStream(ctx, name, strings.ToLower(name)+".*.*", create); err != nil && !errors.Is(err, errNoStream) {
				return err
			}
		}
	}
	return nil
}

// snapshotName is what a subject says of its snapshot.
type snapshotName struct {
	stream   *stream
	seq      uint64
	checksum uint32
}

func (n snapshotName) subject() string {
	return fmt.Sprintf("%s.%d.%d", strings.ToLower(n.stream.name), n.seq, n.checksum)
}

// listSnapshots returns every copy, the latest first.
func (s *Store) listSnapshots(ctx context.Context) (names []snapshotName, err error) {
	for _, stream := range s.snapshots {
		if stream == nil {
			continue
		}
		subjects, err := stream.subjects(ctx)
		if err != nil {
			return nil, err
		}
		for _, subject := range subjects {
			name := snapshotName{stream: stream}
			if _, err := fmt.Sscanf(subject, strings.ToLower(stream.name)+".%d.%d", &name.seq, &name.checksum); err == nil {
				names = append(names, name)
			}
		}
	}
	slices.SortStableFunc(names, func(a, b snapshotName) int { return cmp.Compare(b.seq, a.seq) })
	return names, nil
}

// LatestSnapshot returns the Seq and State of the latest that is whole. They are empty if there is none.
func (s *Store) LatestSnapshot(ctx context.Context) (Snapshot, error) {
	names, err := s.listSnapshots(ctx)
	if err != nil {
		return Snapshot{}, err
	}
	for _, name := range names {
		var state []byte
		for seq := uint64(1); ; {
			pieces, err := fetch(ctx, s.js, name.stream.name, name.subject(), seq, 1)
			if err != nil {
				return Snapshot{}, err
			} else if pieces == nil {
				break
			}
			state, seq = append(state, pieces[0].Data...), pieces[0].Sequence+1
		}
		if crc32.ChecksumIEEE(state) == name.checksum {
			return Snapshot{Seq: name.seq, State: state}, nil
		}
	}
	return Snapshot{}, nil
}

// Compact stores a snapshot of all that has been committed, and then deletes what it replaces.
func (s *Store) Compact(ctx context.Context, snapshot *Snapshot) error {
	if err := s.openSnapshots(ctx, true); err != nil {
		return err
	}
	older, err := s.listSnapshots(ctx)
	if err != nil {
		return err
	}
	var firsts [len(s.snapshots)]uint64
	for i, stream := range s.snapshots {
		firsts[i] = stream.last + 1
		name := snapshotName{stream, snapshot.Seq, crc32.ChecksumIEEE(snapshot.State)}
		if err == nil && slices.Contains(older, name) { // it was cut short, or is being written for want of its twin
			err = stream.purge(ctx, jetstream.WithPurgeSubject(name.subject()))
		}
		for piece := range slices.Chunk(snapshot.State, batchBytes) {
			if err == nil {
				err = stream.append(ctx, name.subject(), piece)
			}
		}
	}
	for i, stream := range s.snapshots {
		if err == nil && firsts[i] > 1 { // unlike a purge by subject, this shrinks the file that is being written
			err = stream.purge(ctx, jetstream.WithPurgeSequence(firsts[i]))
		}
	}
	if err != nil {
		return fmt.Errorf("storing a snapshot: %w", err)
	}
	return s.trim(ctx, snapshot)
}
