package client

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"slices"
	"strings"

	"scaler/internal/codec"
	"scaler/internal/units"
	"scaler/queue/sweep"
)

// packBytes is where a pack of rows is cut. Reading one row costs its whole pack.
const packBytes = 256 << 10

// RowSet is the rows of a submission. Explicit rows wait in a temporary file, so that all of them
// are checked before any is sent, in little memory.
type RowSet struct {
	Fields []string
	// Array says that the user chose the indexes.
	Array bool

	// Until they are uploaded, a segment's Pack counts from 1 into packs.
	rows   sweep.Rows
	packs  []*io.SectionReader
	file   *os.File
	size   int64
	digest hash.Hash

	open                 []byte
	openRows, openWidest int
}

// NewArray returns rows with the indexes in the ranges, and no values.
func NewArray(ranges []sweep.Range) (*RowSet, error) {
	set := &RowSet{Array: true, digest: sha256.New()}
	for _, r := range ranges {
		if err := set.append(sweep.Segment{Count: (r.Last-r.First)/r.Step + 1, Index: r.First, Step: r.Step}); err != nil {
			return nil, err
		}
	}
	return set, nil
}

// NewGrid returns a row for each combination of the axes' values. With no axes, that is one row.
func NewGrid(fields []string, axes []sweep.Axis) (*RowSet, error) {
	segment := sweep.Segment{Count: 1, Grid: axes}
	for _, axis := range axes {
		if axis.Count > sweep.MaxTasks/segment.Count {
			return nil, errTooManyTasks
		}
		segment.Count *= axis.Count
		widest := 24 // of a number
		for _, value := range axis.Values {
			widest = max(widest, len(value))
		}
		segment.Widest += widest
	}
	if segment.Widest > sweep.MaxRowBytes {
		return nil, errRowTooLarge
	}
	set := &RowSet{Fields: fields, digest: sha256.New()}
	return set, set.append(segment)
}

// NewTable returns an empty set, for Add to fill and Flush to complete.
func NewTable(fields []string) *RowSet { return &RowSet{Fields: fields, digest: sha256.New()} }

var (
	errTooManyTasks = fmt.Errorf("a sweep may have %d tasks at most: split it, or let each task do more", sweep.MaxTasks)
	errRowTooLarge  = fmt.Errorf("a row may hold %s at most: put large values in files, and pass their names", units.FormatSize(sweep.MaxRowBytes))
)

func (s *RowSet) append(segment sweep.Segment) error {
	if segment.Count > sweep.MaxTasks-s.rows.Count() {
		return errTooManyTasks
	}
	s.digest.Write(codec.Marshal(segment))
	s.rows = s.rows.Append(s.Array, segment)
	return nil
}

// Add adds a row.
func (s *RowSet) Add(values []string) error {
	if slices.ContainsFunc(values, func(value string) bool { return strings.IndexByte(value, 0) >= 0 }) {
		return errors.New("it has a NUL byte, which no command can be given; is this a text file?")
	}
	return s.add(values, sweep.MaxRowBytes)
}

// AddBinary adds a row that no command will be given.
func (s *RowSet) AddBinary(values []string) error { return s.add(values, maxBinaryRow) }

// maxBinaryRow is above what the Python package sends.
const maxBinaryRow = 1 << 20

func (s *RowSet) add(values []string, most int) error {
	size := 0
	for _, value := range values {
		size += len(value) + 3
	}
	if size > most {
		return errRowTooLarge
	}
	s.open, s.openRows, s.openWidest = sweep.AppendRow(s.open, values), s.openRows+1, max(s.openWidest, size)
	if len(s.open) >= packBytes {
		return s.Flush()
	}
	return nil
}

// Flush stores the rows that Add still holds.
func (s *RowSet) Flush() (err error) {
	if len(s.open) == 0 {
		return nil
	}
	if s.file == nil {
		if s.file, err = os.CreateTemp("", "scaler-rows-"); err == nil {
			err = os.Remove(s.file.Name())
		}
	}
	encoded := s.open
	if err == nil {
		_, err = s.file.Write(encoded)
	}
	if err != nil {
		return fmt.Errorf("keeping the rows in a temporary file; set TMPDIR to a place with room: %w", err)
	}
	s.digest.Write(encoded)
	s.packs = append(s.packs, io.NewSectionReader(s.file, s.size, int64(len(encoded))))
	s.size += int64(len(encoded))
	segment := sweep.Segment{Count: s.openRows, Pack: uint64(len(s.packs)), Widest: s.openWidest}
	s.open, s.openRows, s.openWidest = s.open[:0], 0, 0
	return s.append(segment)
}

// Count is the number of rows.
func (s *RowSet) Count() int { return s.rows.Count() }

// Close frees the temporary file.
func (s *RowSet) Close() {
	if s.file != nil {
		_ = s.file.Close() // it has been deleted, so nothing can be lost
	}
}

func (s *RowSet) readPack(number uint64) ([]byte, error) {
	section := s.packs[number-1]
	encoded := make([]byte, section.Size())
	_, err := section.ReadAt(encoded, 0)
	return encoded, err
}

// Each visits the rows in order.
func (s *RowSet) Each(visit func(index int, values []string) error) error {
	var loaded uint64
	var pack sweep.Pack
	load := func(number uint64) (sweep.Pack, error) {
		if number == loaded {
			return pack, nil
		}
		encoded, err := s.readPack(number)
		if err == nil {
			loaded = number
			pack, err = sweep.OpenPack(encoded)
		}
		return pack, err
	}
	for position := range s.Count() {
		values, err := s.rows.Values(position, load)
		if err == nil {
			err = visit(s.rows.Index(position), values)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
