// Package worker keeps a Python interpreter warm, and has it make one call after another. The other
// half of the protocol is python/scaler_hpc/_worker.py.
//
// The worker's stdin is a socket, which survives any wrapper. Down it go a greeting, with a pipe for
// replies attached, and then batches of calls. Back up it comes one byte when a batch has ended, or
// when the pipe is about to fill: so quick calls cost no wake-up each, and yet each reply is out of
// the worker before the next call can crash it. A worker starts no call after its batch's deadline,
// and none after one that has printed, so what runs and whose output it is are always known.
package worker

import (
	"encoding/binary"
	"errors"
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"scaler/internal/machine"
	"scaler/pilot/process"
)

// window is how long after a batch is sent its calls may still start.
const window = 20 * time.Millisecond

// The bytes that a worker sends up its socket.
const (
	batchEnded = 'e'
	pipeFills  = 'f'
)

var order = binary.LittleEndian

// Call is one call to make. Its pickles mean nothing here.
type Call struct {
	Index, Attempt      int
	Function, Arguments string
}

// Reply is how a call ended. It failed if there is a Reason.
type Reply struct {
	Reason  string
	Runtime time.Duration
	Value   []byte
}

// Observer hears about a batch's calls, each by its place in the batch.
type Observer interface {
	// Lingers says that a call may run for long, and that none after it will start.
	Lingers(call int)
	Output(call, stream int, data []byte)
	Done(call int, reply Reply)
}

// Worker is a running interpreter.
type Worker struct {
	*process.Process
	socket, replies int
	request, unread []byte
}

// Start starts a worker, and sends it the greeting.
func Start(thread *process.Thread, command process.Command, greeting []byte) (*Worker, error) {
	sockets, err := machine.Socketpair()
	if err != nil {
		return nil, err
	}
	command.Stdin = os.NewFile(uintptr(sockets[1]), "socket")
	defer command.Stdin.Close()
	pipe, err := machine.Pipe()
	if err != nil {
		return nil, errors.Join(err, unix.Close(sockets[0]))
	}
	defer unix.Close(pipe[1])
	w := &Worker{socket: sockets[0], replies: pipe[0]}
	w.request = append(order.AppendUint32(nil, uint32(len(greeting))), greeting...)
	if err = errors.Join(unix.SetNonblock(w.replies, true), unix.Sendmsg(w.socket, []byte{0}, unix.UnixRights(pipe[1]), nil, 0)); err == nil {
		w.Process, err = thread.Start(command)
	}
	if err != nil {
		w.close()
		return nil, err
	}
	return w, nil
}

func (w *Worker) close() {
	_ = unix.Close(w.socket)
	_ = unix.Close(w.replies)
}

// Stop ends the worker with all that it has started, and says how it ended.
func (w *Worker) Stop(buffer []byte, sink func(stream int, data []byte)) process.Exit {
	w.Signal(syscall.SIGKILL)
	defer w.close()
	return w.Wait(buffer, sink)
}

func (w *Worker) send(sweep int, calls []Call) {
	start := len(w.request)
	w.request = order.AppendUint32(w.request, 0)
	w.request = order.AppendUint64(order.AppendUint64(w.request, uint64(machine.Monotonic()+window)), uint64(sweep))
	for _, call := range calls {
		w.request = order.AppendUint32(order.AppendUint64(w.request, uint64(call.Index)), uint32(call.Attempt))
		w.request = order.AppendUint32(order.AppendUint32(w.request, uint32(len(call.Function))), uint32(len(call.Arguments)))
		w.request = append(append(w.request, call.Function...), call.Arguments...)
	}
	order.PutUint32(w.request[start:], uint32(len(w.request)-start-4))
	for rest := w.request; len(rest) > 0; {
		n, err := unix.SendmsgN(w.socket, rest, nil, nil, unix.MSG_NOSIGNAL)
		if err != nil && !errors.Is(err, unix.EINTR) {
			break // it has died, which the caller is about to learn
		}
		rest = rest[max(0, n):]
	}
	w.request = w.request[:0]
}

// batch is the progress of a Run.
type batch struct {
	*Worker
	Observer
	buffer     []byte
	size, next int
	lingering  bool
}

// Run makes calls until the batch ends, and returns how many have replied. If the worker has died,
// the next call killed it, and it must be stopped. Otherwise the rest have not started.
func (w *Worker) Run(sweep int, calls []Call, buffer []byte, observer Observer) (replied int, died bool) {
	b := &batch{Worker: w, Observer: observer, buffer: buffer, size: len(calls)}
	if len(calls) == 1 {
		b.linger()
	}
	w.send(sweep, calls)
	deadline := time.Now().Add(window)
	files := []unix.PollFd{{Fd: int32(w.socket), Events: unix.POLLIN}, {Fd: -1, Events: unix.POLLIN}}
	for {
		timeout := max(0, time.Until(deadline))
		if b.lingering {
			timeout = -1
		}
		died = w.Await(files, b.lingering && b.next < b.size, timeout)
		late, ended := time.Now().After(deadline), false
		if files[0].Revents != 0 {
			n, _ := unix.Read(w.socket, buffer[:16])
			if ended = n > 0 && buffer[n-1] == batchEnded; n > 0 && buffer[0] == pipeFills {
				files[1].Fd = int32(w.replies)
			} else if n == 0 { // it has closed its end, so it is of no more use, if it is not gone already
				files[0].Fd, files[1].Fd = -1, -1
				time.AfterFunc(time.Second, func() { w.Signal(syscall.SIGKILL) })
			}
		}
		if b.readReplies(); ended || died {
			return b.next, died && !ended
		} else if late && !b.lingering && b.next < b.size {
			b.linger()
		} else if b.lingering = b.lingering || late; b.lingering && b.next < b.size {
			b.drain()
		}
	}
}

func (b *batch) linger() {
	b.lingering = true
	b.Lingers(b.next)
}

func (b *batch) drain() {
	b.Drain(b.buffer, func(stream int, data []byte) { b.Output(b.next, stream, data) })
}

// replyHeader has the runtime in nanoseconds, the sizes of the reason and the value, and whether the call printed.
const replyHeader = 8 + 4 + 4 + 1

func (b *batch) readReplies() {
	for n := len(b.buffer); n == len(b.buffer); {
		n, _ = unix.Read(b.replies, b.buffer)
		b.unread = append(b.unread, b.buffer[:max(0, n)]...)
	}
	rest := b.unread
	for len(rest) >= replyHeader && b.next < b.size {
		value := replyHeader + int(order.Uint32(rest[8:]))
		end := value + int(order.Uint32(rest[12:]))
		if len(rest) < end {
			break
		}
		if rest[16] != 0 || b.lingering {
			b.drain()
		}
		b.Done(b.next, Reply{Runtime: time.Duration(order.Uint64(rest)), Reason: string(rest[replyHeader:value]), Value: slices.Clone(rest[value:end])})
		b.next, rest = b.next+1, rest[end:]
	}
	b.unread = append(b.unread[:0], rest...)
}
