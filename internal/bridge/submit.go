package bridge

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"scaler/queue/client"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

var errChanged = errors.New("the sweep has changed")

// definition describes a sweep of calls. Its rows have the fields, an identity, and the call.
type definition struct {
	Display  string
	Fields   []string
	Argv     []string
	Dir      string
	Environ  [][]byte
	Greeting []byte
	MaxCalls int
	// Open says that rows will be appended, which have only the call.
	Open bool
	// Code fingerprints the function and its common arguments. Files are the objects that a named sweep needs.
	Code     string
	Files    map[string]string
	OnChange string
}

// objectsOf is the key of a named sweep's objects.
func objectsOf(name string) string { return fmt.Sprintf("%X", sha256.Sum256([]byte(name)))[:32] }

func (b *bridge) submit(ctx context.Context, r request, body []byte) (any, error) {
	rows, err := splitRows(body, len(r.Fields)+1+sweep.CallValues)
	if err == nil {
		err = b.ensureServer(ctx)
	}
	if err != nil {
		return nil, err
	}
	s := client.Submission{Name: r.Name, Command: r.Display, Rows: client.NewTable(r.Fields), Owner: b.owner, Objects: b.owner}
	defer s.Rows.Close()
	s.Launch.Dir = r.Dir
	for _, entry := range r.Environ {
		s.Launch.Inherited = append(s.Launch.Inherited, string(entry))
	}
	if err := b.front.Describe(r.Options, &s); err != nil {
		return nil, err
	} else if r.Open && (s.RowNeeds != nil || len(s.After.Each) > 0) {
		return nil, Usage(errors.New("only a sweep has parameters to take needs from, or indexes to pair by"), false)
	}
	for _, arg := range r.Argv {
		s.Launch.Args = append(s.Launch.Args, sweep.Template{{Text: arg}})
	}
	if r.Name != "" {
		s.Owner, s.Objects = "", objectsOf(r.Name)
	}
	objects := b.site.Connector.Dir.Objects(s.Objects)
	s.Launch.Python = &sweep.Python{Greeting: slices.Concat([]byte(objects), []byte{0}, r.Greeting), MaxCalls: r.MaxCalls}
	reply, positions, err := b.submitRows(ctx, s, r, rows)
	if err == nil && r.Open {
		b.collector.want(reply.ID)
	}
	return map[string]any{"sweep": reply.ID, "positions": positions, "objects": objects}, err
}

// ensureServer starts a server again if only a reader has answered since `scaler down`.
func (b *bridge) ensureServer(ctx context.Context) error {
	if owner, err := b.site.Connector.Dir.Owner(); err != nil || owner.PID != 0 && !owner.Reader {
		return err
	}
	conn, err := b.site.Connector.Connect(ctx, b.site.Intent)
	if err == nil {
		b.conn.Conn().Close()
		b.conn = conn
	}
	return err
}

// submitRows returns the position of each row, which in a sweep that exists may be that of its like.
func (b *bridge) submitRows(ctx context.Context, s client.Submission, r request, rows [][]string) (reply wire.SubmitReply, positions []int, err error) {
	known, existing, err := b.identities(ctx, &s, r)
	if err != nil {
		return reply, nil, err
	}
	all := sha256.New()
	for _, row := range rows {
		identity := row[len(r.Fields)]
		if all.Write([]byte(identity)); len(known[identity]) > 0 {
			positions, known[identity] = append(positions, known[identity][0]), known[identity][1:]
			continue
		}
		positions, existing = append(positions, existing), existing+1
		err = cmp.Or(err, s.Rows.AddBinary(row))
	}
	s.Calls = &client.Definition{Code: r.Code, Rows: fmt.Sprintf("%x", all.Sum(nil)), Redefine: r.OnChange == "keep_done"}
	dropped, paused := slices.Concat(slices.Collect(maps.Values(known))...), s.Paused
	s.Paused, s.Extend = paused || len(dropped) > 0, s.Extend || s.Calls.Redefine
	unlink, linkErr := link(r.Files, b.site.Connector.Dir.Objects(s.Objects))
	if err = cmp.Or(err, s.Rows.Flush(), linkErr); err == nil {
		reply, err = b.conn.Submit(ctx, s)
	}
	if refusal, refused := errors.AsType[*wire.Refusal](err); refused {
		if unlink(); refusal.Differs != "" {
			err = fmt.Errorf("%w: %s exists with %s", errChanged, r.Name, strings.Replace(refusal.Differs, "another command", "another function or other data", 1))
		}
	}
	if err == nil && len(dropped) > 0 { // nobody wants these any more
		_, err = client.Call(ctx, b.conn.Client, wire.Cancel, wire.Selection{Sweep: r.Name, Ranges: rangesOf(dropped)})
		if err == nil && !paused {
			_, err = client.Call(ctx, b.conn.Client, wire.Pause, wire.PauseRequest{Name: r.Name})
		}
	}
	return reply, positions, err
}

// identities returns the positions of each identity in the sweep of that name, and how many rows it has.
func (b *bridge) identities(ctx context.Context, s *client.Submission, r request) (known map[string][]int, count int, err error) {
	d, err := b.conn.DescribeIfAny(ctx, s.Name)
	if err != nil || d == nil {
		return nil, 0, err
	} else if d.Spec.Objects == "" || !slices.Equal(d.Spec.Fields, r.Fields) {
		return nil, 0, fmt.Errorf("%w: %s exists with another kind of parameters (%s)", errChanged, r.Name, d.Spec.Command)
	}
	known = map[string][]int{}
	for position := range d.Rows.Count() {
		row, err := b.conn.Row(ctx, *d, position)
		if err != nil {
			return nil, 0, err
		}
		known[row[len(r.Fields)]] = append(known[row[len(r.Fields)]], position)
	}
	return known, d.Rows.Count(), nil
}

// link gives files their names in a directory, for good, and returns how to take back those that were new.
func link(files map[string]string, dir string) (undo func(), err error) {
	var made []string
	err = os.MkdirAll(dir, 0o700)
	for name, source := range files {
		if failure := os.Link(source, filepath.Join(dir, name)); failure == nil {
			made = append(made, filepath.Join(dir, name))
		} else if !errors.Is(failure, fs.ErrExist) {
			err = cmp.Or(err, failure)
		}
	}
	if opened, openErr := os.Open(dir); openErr == nil && made != nil {
		err = cmp.Or(err, opened.Sync(), opened.Close())
	}
	return func() {
		for _, path := range made {
			_ = os.Remove(path) // one that stays goes with the sweep
		}
	}, err
}

// attach returns a sweep's id, and the arguments of each of its calls.
func (b *bridge) attach(ctx context.Context, name string) (reply any, body []byte, err error) {
	d, err := client.Call(ctx, b.conn.Client, wire.Describe, name)
	if err != nil {
		return nil, nil, err
	} else if d.Spec.Objects == "" || d.Spec.Owner != "" {
		return nil, nil, fmt.Errorf("%s is not a named sweep of Python calls: read it with `scaler tasks` and `scaler logs`", strconv.Quote(name))
	}
	for position := range d.Rows.Count() {
		row, err := b.conn.Row(ctx, d, position)
		if err != nil {
			return nil, nil, err
		}
		body = appendOutcome(body, position, returned, []byte(row[len(row)-1]))
	}
	return map[string]any{"sweep": d.ID, "name": d.Spec.Name, "objects": b.site.Connector.Dir.Objects(d.Spec.Objects)}, body, nil
}
