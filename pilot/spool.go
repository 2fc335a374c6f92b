package pilot

import (
	"errors"
	"io"
	"os"

	"scaler/internal/codec"
	"scaler/queue/wire"
)

// spoolBytes bounds what one pilot adds to the state directory while no server watches its budget.
const spoolBytes = 256 << 20

var errSpoolFull = errors.New("the spool is full")

// spool keeps reports in a file while no server answers. The pilot sends them when one does, and if
// the pilot is gone by then, the server reads the file.
type spool struct {
	file       *os.File
	sent, size int64
}

func (s *spool) append(path string, report *wire.Report) (err error) {
	if s.size >= spoolBytes {
		return errSpoolFull
	}
	if s.file == nil {
		if s.file, err = os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600); err != nil {
			return err
		}
	}
	encoded := codec.Marshal(report)
	if _, err := s.file.WriteAt(encoded, s.size); err != nil {
		return err
	}
	s.size += int64(len(encoded))
	return nil
}

// replay sends what has not been sent, and deletes the file once that is everything.
func (s *spool) replay(send func(*wire.Report) error) error {
	if s.file == nil {
		return nil
	}
	start := s.sent
	decoder := codec.NewDecoder(io.NewSectionReader(s.file, start, s.size-start))
	for s.sent < s.size {
		report := new(wire.Report)
		if err := decoder.Decode(report); err != nil {
			return errors.Join(errSpoolLost, err)
		}
		if err := send(report); err != nil {
			return err
		}
		s.sent = start + int64(decoder.NumBytesRead())
	}
	s.discard()
	return nil
}

// errSpoolLost means that reports are missing, so no later one may be sent.
var errSpoolLost = errors.New("cannot read back the spool")

// discard deletes the file. One that stays behind is harmless, as reports may arrive twice.
func (s *spool) discard() {
	if s.file != nil {
		_ = s.file.Close()
		_ = os.Remove(s.file.Name())
	}
	*s = spool{}
}

// keep leaves the file for the next server.
func (s *spool) keep() error {
	if s.file == nil {
		return nil
	}
	return errors.Join(s.file.Sync(), s.file.Close())
}
