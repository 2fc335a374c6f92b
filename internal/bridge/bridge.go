// Package bridge is the child process behind the Python package. It holds the connections, so that
// queueing, retries and TLS exist once. The other half is python/scaler_hpc/_bridge.py.
//
// Requests come in as frames. Their answers go out on one pipe, and outcomes and notices on another.
package bridge

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"scaler/internal/server"
	"scaler/queue/client"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

// Protocol is the version that the Python package must share.
const Protocol = 1

// Option is a keyword argument, under the name of its flag.
type Option [2]string

// Front turns options into settings, as the command line does with flags.
type Front interface {
	// Open returns how to reach the server, and the options that are for tasks. With a name, that
	// is the server of a sweep of that name.
	Open(options []Option, name string, work bool) (Site, error)
	// Describe fills in a submission whose rows are set.
	Describe(options []Option, s *client.Submission) error
	// WhyUnfinished says why a sweep stands still, and what to do about it.
	WhyUnfinished(wire.Progress) error
}

// Site is how to reach a server.
type Site struct {
	Connector   server.Connector
	Intent      server.Intent
	TaskOptions []Option
	// Private says that the server goes with the enclosing job.
	Private bool
}

// request is any request's header.
type request struct {
	ID       int
	Op       string
	Protocol int
	Options  []Option
	Name     string
	Work     bool
	Sweep    int
	// Positions select tasks. None stand for all.
	Positions []int
	Unstarted bool
	definition
}

type bridge struct {
	front           Front
	answers, events *outlet
	site            Site
	owner           string
	conn            *server.Connection
	collector       *collector
	// rows has how many each open sweep has.
	rows       map[int]int
	background sync.WaitGroup
	fail       context.CancelCauseFunc
}

// Serve answers requests until they end or the parent process does, and then removes all unnamed work.
func Serve(ctx context.Context, front Front, requests io.Reader, answers, events io.Writer) error {
	ctx, fail := context.WithCancelCause(ctx)
	b := &bridge{front: front, answers: &outlet{to: answers}, events: &outlet{to: events}, owner: rand.Text(), rows: map[int]int{}, fail: fail}
	frames := make(chan frame, 1024)
	go func() {
		for reader := bufio.NewReaderSize(requests, 256<<10); ; {
			f, err := readFrame(reader)
			if err != nil {
				fail(nil) // whatever is still to be done was for a client that has gone
				return
			}
			frames <- f
		}
	}()
	go watchParent(ctx, fail)
	b.serve(ctx, frames)
	return errors.Join(b.close(ctx), b.lastWords(context.Cause(ctx)))
}

// watchParent is for a parent that dies while a fork of it holds the pipe open.
func watchParent(ctx context.Context, fail context.CancelCauseFunc) {
	for parent := os.Getppid(); os.Getppid() == parent && ctx.Err() == nil; {
		time.Sleep(500 * time.Millisecond)
	}
	fail(nil)
}

func (b *bridge) lastWords(cause error) error {
	if errors.Is(cause, context.Canceled) || errors.Is(cause, syscall.EPIPE) {
		return nil
	}
	return errors.Join(cause, b.events.send(event{Halt: cause.Error()}, nil))
}

func (b *bridge) close(ctx context.Context) error {
	b.background.Wait()
	if b.conn == nil {
		return nil
	}
	defer b.conn.Close()
	_, err := client.Call(context.WithoutCancel(ctx), b.conn.Client, wire.Disown, b.owner)
	return err
}

// serve lets the rows that arrive during one commit share the next.
func (b *bridge) serve(ctx context.Context, frames <-chan frame) {
	pending, size := map[int][][]string{}, 0
	for {
		if len(frames) == 0 || size > 4<<20 {
			b.appendAll(ctx, pending)
			size = 0
		}
		var f frame
		select {
		case <-ctx.Done():
			return
		case f = <-frames:
		}
		if sweepID, err := strconv.Atoi(string(f.header)); err == nil { // rows have only their sweep for a header
			rows, err := splitRows(f.body, sweep.CallValues)
			if pending[sweepID], size = append(pending[sweepID], rows...), size+len(f.body); err != nil {
				b.fail(err)
			}
			continue
		}
		b.appendAll(ctx, pending)
		var r request
		reply, body, err := any(nil), []byte(nil), json.Unmarshal(f.header, &r)
		if err == nil {
			reply, body, err = b.answer(ctx, r, f.body)
		}
		if err := b.answers.send(newAnswer(r.ID, reply, err), body); err != nil {
			b.fail(err)
		}
	}
}

// UsageError is a mistake in the options.
type UsageError struct {
	error
	// Unknown says that there is no such option.
	Unknown bool
}

// Usage marks an error as a mistake in the options.
func Usage(err error, unknown bool) error {
	if err == nil {
		return nil
	}
	return &UsageError{err, unknown}
}

func newAnswer(id int, reply any, err error) map[string]any {
	answer := map[string]any{"id": id, "reply": reply}
	if usage, ok := errors.AsType[*UsageError](err); ok {
		answer["kind"] = map[bool]string{true: "type", false: "value"}[usage.Unknown]
	} else if errors.Is(err, errChanged) {
		answer["kind"] = "changed"
	}
	if err != nil {
		answer["error"] = err.Error()
	}
	return answer
}

func (b *bridge) appendAll(ctx context.Context, pending map[int][][]string) {
	for sweepID, rows := range pending {
		b.collector.expect(sweepID)
		if err := b.conn.Append(ctx, sweepID, b.rows[sweepID], rows); err != nil && ctx.Err() == nil {
			_ = b.events.send(event{Sweep: sweepID, Halt: err.Error()}, nil) // if nobody listens, the requests end too
		}
		b.rows[sweepID] += len(rows)
	}
	clear(pending)
}

func (b *bridge) answer(ctx context.Context, r request, body []byte) (reply any, data []byte, err error) {
	name := strconv.Itoa(r.Sweep)
	switch r.Op {
	case "hello":
		reply, err = b.hello(ctx, r)
	case "check":
		err = b.front.Describe(r.Options, &client.Submission{Rows: client.NewTable(r.Fields)})
	case "submit":
		reply, err = b.submit(ctx, r, body)
	case "attach":
		return b.attach(ctx, r.Name)
	case "collect":
		err = b.collect(ctx, name, r.Positions)
	case "progress":
		reply, err = b.progress(ctx, r)
	case "cancel":
		var change wire.Change
		change, err = client.Call(ctx, b.conn.Client, wire.Cancel, wire.Selection{Sweep: name, Ranges: rangesOf(r.Positions), Unstarted: r.Unstarted})
		reply = change.Tasks
	case "running":
		var page wire.TasksReply
		page, err = client.Call(ctx, b.conn.Client, wire.ListTasks, wire.TasksRequest{Sweep: r.Sweep, Span: sweep.One(r.Positions[0])})
		reply = len(page.Tasks) == 1 && page.Tasks[0].State == sweep.Running
	case "resume":
		_, err = client.Call(ctx, b.conn.Client, wire.Pause, wire.PauseRequest{Name: name})
	case "remove":
		b.collector.forget(r.Sweep)
		delete(b.rows, r.Sweep)
		err = b.conn.Remove(ctx, name, true)
	default:
		err = fmt.Errorf("there is no request %q", r.Op)
	}
	return reply, nil, err
}

func rangesOf(positions []int) (ranges []sweep.Range) {
	var spans sweep.Spans
	for _, position := range slices.Sorted(slices.Values(positions)) {
		spans = spans.Add(position)
	}
	for _, span := range spans {
		ranges = append(ranges, sweep.Range{First: span.First, Last: span.End - 1, Step: 1})
	}
	return ranges
}

func (b *bridge) hello(ctx context.Context, r request) (reply any, err error) {
	if r.Protocol != Protocol {
		return nil, fmt.Errorf("the Python package speaks protocol %d, and the scaler command %d: install both from the same version", r.Protocol, Protocol)
	}
	if b.site, err = b.front.Open(r.Options, r.Name, r.Work); err != nil {
		return nil, err
	}
	b.site.Connector.Tell = func(format string, args ...any) { _ = b.events.send(event{Notice: fmt.Sprintf(format, args...)}, nil) }
	if b.conn, err = b.site.Connector.Connect(ctx, b.site.Intent); err != nil {
		return nil, err
	}
	head, err := client.Call(ctx, b.conn.Client, wire.Own, b.owner)
	objects := b.site.Connector.Dir.Objects(b.owner)
	if err = cmp.Or(err, os.MkdirAll(objects, 0o700)); err != nil {
		return nil, err
	}
	b.collector = newCollector(b)
	b.background.Go(func() { b.fail(b.collector.tail(ctx, head)) })
	b.background.Go(func() { b.fail(b.collector.monitor(ctx)) })
	welcome := b.conn.Welcome
	return map[string]any{
		"dir": b.site.Connector.Dir, "objects": objects, "private": b.site.Private, "options": b.site.TaskOptions,
		"started": welcome.Started && !welcome.Server.Down, "setup": welcome.Setup, "note": welcome.Note, "cores": welcome.Cores,
	}, nil
}

func (b *bridge) progress(ctx context.Context, r request) (any, error) {
	p, err := client.Call(ctx, b.conn.Client, wire.Peek, r.Sweep)
	counts, pilots, pending := map[string]int{}, 0, 0
	for state, n := range p.Tasks {
		counts[sweep.State(state).String()] = n
	}
	for _, pool := range p.Pools {
		pilots, pending = pilots+pool.Running, pending+pool.Pending
	}
	return map[string]any{"counts": counts, "pilots": pilots, "pending": pending}, err
}
