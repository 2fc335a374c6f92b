package ledger

import (
	"bufio"
	"fmt"
	"math"
	"os"
)

// Totals count all that the ledger has ever recorded. The first three are also the last ids given out.
type Totals struct{ Sweeps, Pilots, Leases, Attempts int }

// unknown is the count of deleted messages while some are being deleted.
const unknown = math.MaxUint64

// mark remembers outside JetStream what the streams hold, as it can lose messages without a word.
// It is written after a commit and not synced, so it can lag but cannot lead.
type mark struct {
	file *os.File
	// reached is the last message of each stream, and deleted how many we have taken out of each.
	reached, deleted Position
	totals           Totals
}

func openMark(path string) (*mark, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	m := &mark{file: file, deleted: Position{unknown, unknown}}
	// It is empty before the first commit, and format 1 has only the first two numbers.
	_, _ = fmt.Fscanf(bufio.NewReader(file), "%d %d %d %d %d %d %d %d", &m.reached.Ledger, &m.reached.Data, &m.deleted.Ledger, &m.deleted.Data,
		&m.totals.Sweeps, &m.totals.Pilots, &m.totals.Leases, &m.totals.Attempts)
	return m, nil
}

// write keeps the file at one length, so that it needs no new room on a full disk.
func (m *mark) write() error {
	_, err := m.file.WriteAt(fmt.Appendf(nil, "%020d %020d %020d %020d %020d %020d %020d %020d\n", m.reached.Ledger, m.reached.Data, m.deleted.Ledger, m.deleted.Data,
		m.totals.Sweeps, m.totals.Pilots, m.totals.Leases, m.totals.Attempts), 0)
	return err
}
