package state

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"scaler/internal/units"
	"scaler/queue/ledger"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

// uploadPatience is how long packs wait for their submission after the last of them came.
const uploadPatience = 10 * time.Minute

// upload is the packs of rows that a client has stored ahead of its submission.
type upload struct {
	packs map[uint64]bool
	last  time.Time
}

// keyForm keeps a key fit for use in a subject.
var keyForm = regexp.MustCompile(`^[A-Z0-9]{1,64}$`)

func (s *State) acceptData(key string, size int) error {
	switch {
	case s.closing:
		return wire.ErrClosing
	case !keyForm.MatchString(key):
		return fmt.Errorf("%q is not a submission key", key)
	case s.disk.Exhausted:
		return wire.ErrNoRoom
	case s.disk.Full():
		return fmt.Errorf("the state directory has used its budget of %s: remove sweeps with `scaler rm`, or raise it with `scaler up --max-disk`",
			units.FormatSize(s.disk.Budget))
	}
	s.disk.Used += int64(size)
	return nil
}

// Upload stores a pack of rows and returns its sequence.
func (s *State) Upload(request wire.UploadRequest) (uint64, error) {
	if err := s.acceptData(request.Key, len(request.Pack)); err != nil {
		s.dropUpload(request.Key)
		return 0, err
	}
	if s.uploads[request.Key] == nil {
		s.uploads[request.Key] = &upload{packs: map[uint64]bool{}}
	}
	staged := s.uploads[request.Key]
	seq := s.outcome.Draft.AddRows(request.Key, request.Pack)
	staged.packs[seq], staged.last = true, s.now
	return seq, nil
}

func (s *State) dropUpload(key string) {
	if s.uploads[key] != nil {
		delete(s.uploads, key)
		s.outcome.Discards = append(s.outcome.Discards, key)
	}
}

// DropStaleUploads discards the rows of clients that never finished submitting.
func (s *State) DropStaleUploads() {
	for key, staged := range s.uploads {
		if s.now.Sub(staged.last) > uploadPatience {
			s.dropUpload(key)
		}
	}
}

// Owns reports whether data stored under the key belongs to a sweep.
func (s *State) Owns(key string) bool { return s.byKey[key] != nil }

// Submit creates a sweep, or resumes and perhaps extends the one with the same name.
func (s *State) Submit(request wire.SubmitRequest) (wire.SubmitReply, error) {
	if sw := s.byKey[request.Key]; sw != nil {
		return wire.SubmitReply{Description: s.describe(sw), Resumed: sw.keys[0] != request.Key}, nil
	}
	existing := s.byName[request.Spec.Name]
	record, err := s.checkSubmission(request, existing)
	if err != nil {
		s.dropUpload(request.Key)
		return wire.SubmitReply{}, err
	}
	if delete(s.uploads, request.Key); request.Spec.Owner != "" {
		s.owners[request.Spec.Owner] = owner{ownerTicks, true}
	}
	record.Launch = s.outcome.Draft.AddLaunch(request.Key, request.Launch)
	s.write(ledger.Record{Submit: record})
	return wire.SubmitReply{Description: s.describe(s.sweeps[record.Sweep]), Resumed: existing != nil}, nil
}

func (s *State) checkSubmission(request wire.SubmitRequest, existing *sweepState) (record *ledger.Submit, err error) {
	if err := s.acceptData(request.Key, len(request.Launch)); err != nil {
		return nil, err
	}
	if objects := request.Spec.Objects; objects != "" && !keyForm.MatchString(objects) {
		return nil, fmt.Errorf("%q is not a key for objects", objects)
	}
	if err := s.checkRows(request, existing); err != nil {
		return nil, err
	}
	record = &ledger.Submit{
		Sweep: s.lastSweep + 1, Key: request.Key, Spec: request.Spec, Rows: request.Rows, Classes: request.Classes, Paused: request.Paused,
	}
	var rows sweep.Rows
	var leader *sweepState
	if existing != nil {
		record.Sweep, rows, leader = existing.id, slices.Clip(existing.rows), existing.leader()
	}
	var added sweep.Rows // with the indexes that they will have
	added = added.Append(true, rows.Append(request.Spec.Array, request.Rows...)[len(rows):]...)
	if record.After, err = s.checkAfter(request.After, added, existing); err != nil {
		return nil, err
	}
	if existing == nil && record.After.SameNode {
		leader = s.sweeps[record.After.Each[0]]
	}
	request.Limits.Hook = request.Spec.Owner == "" && (request.Limits.Hook || s.OnFinish != "")
	if record.Terms, err = s.cluster.terms(request.Limits); err != nil {
		return nil, err
	}
	return record, s.cluster.admit(record.Terms, &record.Classes, partners(existing, leader))
}

func (s *State) checkRows(request wire.SubmitRequest, existing *sweepState) error {
	total := 0
	if existing != nil {
		if err := cmp.Or(existing.checkWhole(), existing.checkSame(request)); err != nil {
			return err
		}
		total = existing.tasks.size()
	}
	if total != request.Existing {
		return fmt.Errorf("sweep %s changed while this was being submitted: submit it again", request.Spec.Name)
	}
	for _, segment := range request.Rows {
		total += segment.Count
		if staged := s.uploads[request.Key]; segment.Pack != 0 && (staged == nil || !staged.packs[segment.Pack]) {
			return errors.New("the server restarted while the rows were being sent, and nothing was submitted: submit again")
		}
	}
	if total < 1 && request.Spec.Owner == "" || total > sweep.MaxTasks {
		return fmt.Errorf("the sweep would have %d tasks: it may have 1 to %d", total, sweep.MaxTasks)
	}
	return request.Classes.Validate(total)
}

// checkSame refuses a resubmission that is not the sweep that its name stands for.
func (sw *sweepState) checkSame(request wire.SubmitRequest) error {
	was, now := sw.spec.Digests, request.Spec.Digests
	if request.Redefine {
		was = now
	}
	var difference, remedy string
	switch {
	case was.Command != now.Command:
		difference = "another command (" + sw.spec.Command + ")"
	case was.Dir != now.Dir:
		difference = "another working directory"
	case was.Env != now.Env:
		difference = "another --env"
	case sw.spec.Array != request.Spec.Array || !slices.EqualFunc(sw.spec.Fields, request.Spec.Fields, strings.EqualFold):
		difference = "other parameters"
	case !request.Extend && !slices.Contains(sw.digests, now.Rows):
		difference, remedy = "other rows", "add the new ones with --extend, "
	default:
		return nil
	}
	return &wire.Refusal{Differs: difference, Message: fmt.Sprintf(
		"sweep %s exists with %s: %schoose another --name, or delete it with `scaler rm %[1]s`", sw.spec.Name, difference, remedy)}
}
