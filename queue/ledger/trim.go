package ledger

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/nats-io/nats.go/jetstream"
)

// deleting runs work, which deletes messages, so that the next start does not take that for damage.
func (s *Store) deleting(ctx context.Context, work func() error) error {
	s.mark.deleted = Position{unknown, unknown}
	if err := cmp.Or(s.mark.write(), s.mark.file.Sync()); err != nil {
		return err
	}
	if err := work(); err != nil {
		return err
	}
	ledger, ledgerErr := s.ledger.state(ctx)
	data, dataErr := s.data.state(ctx)
	if err := cmp.Or(ledgerErr, dataErr); err != nil {
		return err
	}
	s.mark.deleted = Position{Ledger: ledger.LastSeq - ledger.Msgs, Data: data.LastSeq - data.Msgs}
	return s.mark.write()
}

// Discard deletes the messages of submissions, and overwrites their launches on disk.
func (s *Store) Discard(ctx context.Context, keys []string) error {
	if len(keys) == 0 {
		return nil
	}
	return s.deleting(ctx, func() error {
		for _, key := range keys {
			_, err := persist(ctx, func(ctx context.Context) (*jetstream.RawStreamMsg, error) {
				launch, err := askLeader(ctx, s.js, dataStream, dataSubject(key, launchKind), 1)
				if launch != nil {
					err = s.data.handle.SecureDeleteMsg(ctx, launch.Sequence)
				}
				return launch, err
			})
			if err = cmp.Or(err, s.data.purge(ctx, jetstream.WithPurgeSubject(dataSubject(key, "*")))); err != nil {
				return fmt.Errorf("deleting a sweep's data: %w", err)
			}
		}
		return nil
	})
}

// trim deletes the batches that a snapshot has made needless. Those with the outcomes of its sweeps stay, as they are read from there.
func (s *Store) trim(ctx context.Context, snapshot *Snapshot) error {
	return s.deleting(ctx, func() error {
		end := snapshot.Seq + 1
		if oldest := min(snapshot.Oldest, end); oldest > 1 {
			if err := s.ledger.purge(ctx, jetstream.WithPurgeSequence(oldest)); err != nil {
				return err
			}
		}
		subjects, err := s.ledger.subjects(ctx)
		for _, subject := range needless(subjects, snapshot.Sweeps) {
			err = cmp.Or(err, s.ledger.purge(ctx, jetstream.WithPurgeSubject(subject), jetstream.WithPurgeSequence(end)))
		}
		return err
	})
}

// needless returns filters for the subjects that none of the sweeps has outcomes in. As each costs a sync, it uses wildcards where it can.
func needless(subjects []string, sweeps []int) (filters []string) {
	unused, used := map[int][]string{}, map[int]bool{}
	for _, subject := range subjects {
		var first, last int
		if _, err := fmt.Sscanf(subject, "ledger.%d.%d", &first, &last); err != nil {
			if subject != formatOneSubject {
				filters = append(filters, subject)
			}
		} else if i, _ := slices.BinarySearch(sweeps, first); i < len(sweeps) && sweeps[i] <= last {
			used[first] = true
		} else {
			unused[first] = append(unused[first], subject)
		}
	}
	for _, first := range slices.Sorted(maps.Keys(unused)) {
		if used[first] {
			filters = append(filters, unused[first]...)
		} else {
			filters = append(filters, fmt.Sprintf("ledger.%d.*", first))
		}
	}
	return filters
}

// formatOneSubject is that of every batch in format 1. Those go once no sweep is as old.
const formatOneSubject = "ledger"
