package ledger

import (
	"cmp"
	"context"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// gapSubject is for empty messages that stand where batches were lost.
const gapSubject = "ledger.gap"

// Wreck is a store that may be damaged.
type Wreck struct {
	*Store
	// Damage says what is wrong with its streams.
	Damage []string
	// Reached and Totals are how far it had come, as of the time Written.
	Reached Position
	Totals  Totals
	Written time.Time
}

// OpenWreck opens a store whatever it has lost.
func OpenWreck(ctx context.Context, js jetstream.JetStream, options Options) (*Wreck, error) {
	s, damage, err := open(ctx, js, options)
	if err != nil {
		return nil, err
	}
	w := &Wreck{Store: s, Damage: damage, Totals: s.mark.totals}
	w.Reached = Position{Ledger: max(s.ledger.last, s.mark.reached.Ledger), Data: max(s.data.last, s.mark.reached.Data)}
	if info, err := s.mark.file.Stat(); err == nil {
		w.Written = info.ModTime()
	}
	return w, nil
}

// Resume is the position that commits follow after Mend. No sequence is used twice, as records may still name the lost ones.
func (w *Wreck) Resume() Position {
	return Position{Ledger: w.Reached.Ledger + 1, Data: w.Reached.Data}
}

// Mend fills the streams up to Resume. That leaves a gap in the ledger, so the store stays damaged until it has a later snapshot.
func (w *Wreck) Mend(ctx context.Context) error {
	return cmp.Or(w.ledger.fill(ctx, gapSubject, w.Resume().Ledger), w.data.fill(ctx, fillerSubject, w.Resume().Data))
}

func (s *stream) fill(ctx context.Context, subject string, last uint64) (err error) {
	if s.last == 0 && last > 1 { // an empty stream can be moved on in one step
		err, s.last = s.purge(ctx, jetstream.WithPurgeSequence(last)), last-1
	}
	for err == nil && s.last < last {
		err = s.append(ctx, subject, nil)
	}
	return err
}
