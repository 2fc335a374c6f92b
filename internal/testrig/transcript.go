package testrig

import (
	"embed"
	"fmt"
	"strings"
	"testing"

	"scaler/internal/testrig/fake"
)

// A transcript is "$ command", then "--- stdout", "--- stderr" and "--- exit N", over and over.
//
//go:embed transcripts
var transcripts embed.FS

// Recorded returns what a real scheduler replied in a transcript, such as "slurm/reject", in the
// first record whose command or output contains the text.
func Recorded(t testing.TB, transcript, text string) (reply fake.Reply) {
	t.Helper()
	content, err := transcripts.ReadFile("transcripts/" + transcript + ".txt")
	Must(t, err)
	for _, record := range strings.Split(string(content), "\n$ ")[1:] {
		record, exit, _ := strings.Cut(record, "--- exit ")
		if strings.Contains(record, text) {
			record, reply.Stderr, _ = strings.Cut(record, "--- stderr\n")
			_, reply.Stdout, _ = strings.Cut(record, "--- stdout\n")
			_, err := fmt.Sscanf(exit, "%d", &reply.Exit)
			Must(t, err)
			return reply
		}
	}
	t.Fatalf("transcript %s has no record with %q", transcript, text)
	return reply
}
