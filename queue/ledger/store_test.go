package ledger

import (
	"bytes"
	"errors"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	natsserver "github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"pgregory.net/rapid"

	"scaler/internal/testrig"
	"scaler/internal/testrig/seeded"
)

func embedded(t *testing.T) (js jetstream.JetStream, options Options) {
	server, err := natsserver.NewServer(&natsserver.Options{DontListen: true, NoSigs: true, JetStream: true, StoreDir: t.TempDir(), MaxPayload: MaxMessage})
	testrig.Must(t, err)
	server.Start()
	t.Cleanup(server.Shutdown)
	conn, err := nats.Connect("", nats.InProcessServer(server))
	testrig.Must(t, err)
	t.Cleanup(conn.Close)
	js, err = jetstream.New(conn)
	testrig.Must(t, err)
	return js, Options{MarkFile: filepath.Join(t.TempDir(), "mark")}
}

func TestInterleavedOutputReadsBackWhole(t *testing.T) {
	js, options := embedded(t)
	store, err := Open(t.Context(), js, options)
	testrig.Must(t, err)
	reader := NewReader(Direct(js))
	seeded.Check(t, func(t *rapid.T) {
		var last [3]uint64
		var want [3][]byte
		for range seeded.Int(t, 1, 3) {
			draft := NewDraft(store.End())
			for n := range seeded.Int(t, 0, 6) {
				task, data := seeded.Int(t, 0, 2), bytes.Repeat([]byte{byte(n)}, seeded.Pick(t, 1, 100, packBytes/2))
				last[task] = draft.AddOutput("K", Piece{Task: task, Attempt: 1, Previous: last[task], Stdout: data})
				want[task] = append(want[task], data...)
			}
			if _, err := store.Commit(t.Context(), draft); err != nil {
				t.Fatal(err)
			}
		}
		for task := range want {
			var got []byte
			err := reader.Output(t.Context(), Chain{Task: task, Attempt: 1, Last: last[task]}, func(piece Piece) error {
				got = append(got, piece.Stdout...)
				return nil
			})
			if err != nil || !bytes.Equal(got, want[task]) {
				t.Fatalf("task %d: read %d bytes of %d, %v", task, len(got), len(want[task]), err)
			}
		}
	})
}

func commit(t *testing.T, store *Store, records ...Record) error {
	draft := NewDraft(store.End())
	for _, record := range records {
		draft.Add(time.Now(), record)
	}
	_, err := store.Commit(t.Context(), draft)
	return err
}

func TestASuccessorFencesOffTheLastWriter(t *testing.T) {
	js, options := embedded(t)
	options.Shared = true
	first, err := Open(t.Context(), js, options)
	second, secondErr := Open(t.Context(), js, options)
	testrig.Must(t, errors.Join(err, secondErr))
	rows := NewDraft(first.End())
	rows.AddRows("K", []byte{0})
	_, err = first.Commit(t.Context(), rows)
	if !errors.Is(err, ErrFenced) || !errors.Is(commit(t, first, Record{}), ErrFenced) {
		t.Errorf("the first can still write: %v", err)
	}
	testrig.Must(t, commit(t, second, Record{}))
	options.Owner = "another"
	if _, err := Open(t.Context(), js, options); err == nil || !strings.Contains(err.Error(), "account of its own") {
		t.Errorf("another directory got %v", err)
	}
}

func TestAWriteThatLandedUnheardIsNotRepeated(t *testing.T) {
	js, options := embedded(t)
	store, err := Open(t.Context(), js, options)
	testrig.Must(t, err)
	_, err = js.Publish(t.Context(), plainSubject, []byte("once"))
	testrig.Must(t, errors.Join(err, store.ledger.append(t.Context(), plainSubject, []byte("once"))))
	if state, err := store.ledger.state(t.Context()); err != nil || state.Msgs != 1 || store.End().Ledger != 1 {
		t.Errorf("got %+v, %v", state, err)
	}
}

func TestCompactionKeepsExactlyWhatIsStillRead(t *testing.T) {
	js, options := embedded(t)
	store, err := Open(t.Context(), js, options)
	testrig.Must(t, err)
	lastSweep := 0
	seeded.Check(t, func(t2 *rapid.T) {
		snapshot := &Snapshot{Oldest: store.End().Ledger + 1, State: []byte(seeded.Text(t2) + ".")}
		for id := range 4 {
			if seeded.Pick(t2, false, true) {
				snapshot.Sweeps = append(snapshot.Sweeps, lastSweep+1+id)
			}
		}
		needed := map[uint64]bool{}
		for range seeded.Int(t2, 1, 5) {
			records, first, last := []Record{{}}, math.MaxInt, 0
			for range seeded.Int(t2, 0, 2) {
				id := lastSweep + seeded.Int(t2, 1, 4)
				records, first, last = append(records, Record{Results: &Results{Sweep: id}}), min(first, id), max(last, id)
			}
			testrig.Must(t, commit(t, store, records...))
			needed[store.End().Ledger] = slices.ContainsFunc(snapshot.Sweeps, func(id int) bool { return first <= id && id <= last })
		}
		lastSweep, snapshot.Seq = lastSweep+4, store.End().Ledger
		testrig.Must(t, store.Compact(t.Context(), snapshot))
		for seq, want := range needed {
			if _, err := NewReader(Direct(js)).Batch(t.Context(), seq); (err == nil) != want {
				t2.Fatalf("batch %d is needed: %t, and reading it gives %v", seq, want, err)
			}
		}
		if latest, err := store.LatestSnapshot(t.Context()); err != nil || latest.Seq != snapshot.Seq || !bytes.Equal(latest.State, snapshot.State) {
			t2.Fatalf("got %+v, %v", latest, err)
		}
	})
	if names, err := store.listSnapshots(t.Context()); len(names) != 2 {
		t.Errorf("there are %d copies of snapshots, %v", len(names), err)
	}
	_, err = Open(t.Context(), js, options)
	testrig.Must(t, err)
}
