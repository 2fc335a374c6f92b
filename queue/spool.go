package queue

import (
	"errors"
	"io"
	"io/fs"
	"os"

	"scaler/internal/codec"
	"scaler/queue/wire"
)

// collectSpool records the reports that a pilot wrote to its spool file while no server answered.
// A spool that cannot be read costs only reruns, so the only error is that the queue has stopped.
func (q *Queue) collectSpool(pilot string) error {
	log := q.options.Log.With("pilot", pilot)
	file, err := os.Open(q.options.SpoolFile(pilot))
	if err != nil {
		if !errors.Is(err, fs.ErrNotExist) {
			log.Warn("cannot open a spool", "error", err)
		}
		return nil
	}
	defer file.Close()
	for decoder := codec.NewDecoder(file); ; {
		report := new(wire.Report)
		if err := decoder.Decode(report); err != nil {
			if !errors.Is(err, io.EOF) {
				log.Warn("a spool ends in the middle of a report", "error", err)
			}
			break
		}
		if err := q.do(func() { _, _ = q.report(report) }); err != nil { // refused only if it is too late
			return err
		}
	}
	log.Info("collected a spool")
	if err := os.Remove(file.Name()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		log.Warn("cannot delete a spool", "error", err)
	}
	return nil
}
