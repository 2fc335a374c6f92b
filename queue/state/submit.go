package state

import (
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
	terms, err := s.checkSubmission(request, existing)
	if err != nil {
		s.dropUpload(request.Key)
		return wire.SubmitReply{}, err
	}
	delete(s.uploads, request.Key)
	terms.Sweep = s.lastSweep + 1
	if existing != nil {
		terms.Sweep = existing.id
	}
	s.write(ledger.Record{Submit: &ledger.Submit{
		Sweep: terms.Sweep, Key: request.Key, Spec: request.Spec, Rows: request.Rows,
		Launch: s.outcome.Draft.AddLaunch(request.Key, request.Launch),
	}})
	s.write(ledger.Record{Amend: &terms})
	sw := s.sweeps[terms.Sweep]
	if existing != nil {
		s.write(ledger.Record{Retry: &ledger.Selection{Sweep: sw.id, Tasks: sw.rows.All()}})
	}
	if request.Paused {
		s.setHold(sw, sweep.Paused, "")
	} else if existing != nil {
		s.setHold(sw, sweep.Released, "")
	}
	return wire.SubmitReply{Description: s.describe(sw), Resumed: existing != nil}, nil
}

func (s *State) checkSubmission(request wire.SubmitRequest, existing *sweepState) (ledger.Amend, error) {
	if err := s.acceptData(request.Key, len(request.Launch)); err != nil {
		return ledger.Amend{}, err
	}
	if err := s.checkRows(request, existing); err != nil {
		return ledger.Amend{}, err
	}
	return admit(s.pools, request.Limits)
}

func (s *State) checkRows(request wire.SubmitRequest, existing *sweepState) error {
	total := 0
	if existing != nil {
		if err := existing.checkSame(request); err != nil {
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
	if total < 1 || total > sweep.MaxTasks {
		return fmt.Errorf("the sweep would have %d tasks: it may have 1 to %d", total, sweep.MaxTasks)
	}
	return nil
}

// checkSame refuses a resubmission that is not the sweep that its name stands for.
func (sw *sweepState) checkSame(request wire.SubmitRequest) error {
	was, now := sw.spec.Digests, request.Spec.Digests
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
	return fmt.Errorf("sweep %s exists with %s: %schoose another --name, or delete it with `scaler rm %[1]s`",
		sw.spec.Name, difference, remedy)
}

// admit finds the pools that can run tasks with the limits.
func admit(pools []wire.Pool, limits sweep.Limits) (ledger.Amend, error) {
	if err := limits.Validate(); err != nil {
		return ledger.Amend{}, err
	}
	terms := ledger.Amend{Limits: limits}
	var shortfalls []string
	for _, pool := range pools {
		switch {
		case limits.CPUs > pool.CPUs:
			shortfalls = append(shortfalls, fmt.Sprintf("a task needs %d cores (--cpus) and a node of pool %s has %d (--node-cpus)",
				limits.CPUs, pool.Name, pool.CPUs))
		case pool.Walltime > 0 && limits.Time > pool.Walltime:
			shortfalls = append(shortfalls, fmt.Sprintf("a task may take %s (--time) and a pilot of pool %s lasts %s (--walltime)",
				units.FormatDuration(limits.Time), pool.Name, units.FormatDuration(pool.Walltime)))
		default:
			terms.Pools, terms.Account = append(terms.Pools, pool.Name), pool.Account
		}
	}
	if terms.Pools == nil {
		return terms, errors.New("no pool can run this: " + strings.Join(shortfalls, "; "))
	}
	return terms, nil
}

func (s *State) errNoPool(name string) error {
	var names []string
	for _, pool := range s.pools {
		names = append(names, pool.Name)
	}
	return fmt.Errorf("there is no pool %s: the server has %s", name, strings.Join(names, ", "))
}
