package ledger

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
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

func embedded(t *testing.T) (js jetstream.JetStream, mark string) {
	server, err := natsserver.NewServer(&natsserver.Options{DontListen: true, NoSigs: true, JetStream: true, StoreDir: t.TempDir(), MaxPayload: MaxMessage})
	testrig.Must(t, err)
	server.Start()
	t.Cleanup(server.Shutdown)
	conn, err := nats.Connect("", nats.InProcessServer(server))
	testrig.Must(t, err)
	t.Cleanup(conn.Close)
	js, err = jetstream.New(conn)
	testrig.Must(t, err)
	return js, filepath.Join(t.TempDir(), "mark")
}

func TestInterleavedOutputReadsBackWhole(t *testing.T) {
	js, mark := embedded(t)
	store, err := Open(t.Context(), js, mark)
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
			if err := store.Commit(t.Context(), draft); err != nil {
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

func TestASecondWriterIsRefused(t *testing.T) {
	js, mark := embedded(t)
	first, err := Open(t.Context(), js, mark)
	second, secondErr := Open(t.Context(), js, mark)
	testrig.Must(t, errors.Join(err, secondErr))
	draft := NewDraft(first.End())
	draft.Add(time.Now(), Record{Pause: &PoolPause{Pool: "a"}})
	testrig.Must(t, first.Commit(t.Context(), draft))
	if second.Commit(t.Context(), draft) == nil {
		t.Error("both wrote")
	}
}

func TestALostTailIsNoticed(t *testing.T) {
	js, mark := embedded(t)
	_, err := Open(t.Context(), js, mark)
	testrig.Must(t, errors.Join(err, os.WriteFile(mark, fmt.Appendf(nil, markForm, 3, 0), 0o600)))
	if _, err := Open(t.Context(), js, mark); err == nil || !strings.Contains(err.Error(), "ends at message 0, but 3 were written") {
		t.Errorf("got %v", err)
	}
}
