package statedir

import (
	"cmp"
	"io"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"syscall"
)

// reserveBytes is a little more than JetStream needs to rewrite one of its blocks.
const reserveBytes = 10 << 20

func (d Dir) reserveFile() string { return d.join("reserve") }

// IsFull reports whether an error says that a disk or a quota is full. It goes by text, which is all that NATS gives.
func IsFull(err error) bool {
	return err != nil && (strings.Contains(err.Error(), syscall.ENOSPC.Error()) || strings.Contains(err.Error(), syscall.EDQUOT.Error()))
}

// fill writes a file that takes that much room, even on a filesystem that compresses.
func fill(path string, size int64) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = io.CopyN(file, rand.NewChaCha8([32]byte{}), size)
	if err = cmp.Or(err, file.Close()); err != nil {
		_ = os.Remove(path) // the error is told already
	}
	return err
}

// KeepReserve sets room aside, so that sweeps can still be removed and jobs cancelled once the disk is full.
func (d Dir) KeepReserve() error {
	if info, err := os.Stat(d.reserveFile()); err == nil && info.Size() == reserveBytes {
		return nil
	}
	return fill(d.reserveFile(), reserveBytes)
}

// SpendReserve frees that room, and reports whether there was any.
func (d Dir) SpendReserve() bool { return os.Remove(d.reserveFile()) == nil }

// HasRoom reports whether there is room to work in. Only writing tells, as free space says nothing of a quota.
func (d Dir) HasRoom() bool {
	probe := d.join("probe." + strconv.Itoa(os.Getpid()))
	defer func() { _ = os.Remove(probe) }() // there is none if it failed
	return !IsFull(fill(probe, reserveBytes))
}
