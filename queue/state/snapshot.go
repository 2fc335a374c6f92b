package state

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/fxamacker/cbor/v2"

	"scaler/internal/codec"
	"scaler/queue/ledger"
	"scaler/queue/placement"
	"scaler/queue/sweep"
)

// A snapshot is the state that a fold of the ledger has reached, less what can be worked out again.
// The lists of fields in this file are an on-disk format: add at the end, and never reorder.

// fields are pointers to what is saved of a value, so that one list serves to write and to read it.
type fields []any

func (f fields) MarshalCBOR() ([]byte, error) { return codec.Marshal([]any(f)), nil }

// UnmarshalCBOR leaves alone the fields that an earlier version did not have.
func (f fields) UnmarshalCBOR(data []byte) error {
	var saved []cbor.RawMessage
	if err := codec.Unmarshal(data, &saved); err != nil {
		return err
	} else if len(saved) > len(f) {
		return errors.New("it has more in it than this version knows of")
	}
	for i, value := range saved {
		if err := codec.Unmarshal(value, f[i]); err != nil {
			return err
		}
	}
	return nil
}

// saved wraps a value that has a list of fields, for use in slices and maps.
type saved[T any, P interface {
	*T
	fields() fields
}] struct{ value *T }

func (s saved[T, P]) MarshalCBOR() ([]byte, error) { return P(s.value).fields().MarshalCBOR() }

func (s *saved[T, P]) UnmarshalCBOR(data []byte) error {
	s.value = new(T)
	return P(s.value).fields().UnmarshalCBOR(data)
}

// image is the state with ids in place of pointers.
type image struct {
	*State
	sweeps    []saved[sweepImage, *sweepImage]
	pilots    []saved[pilotImage, *pilotImage]
	leases    []saved[leaseImage, *leaseImage]
	badNodes  []saved[badNode, *badNode]
	histories map[string]saved[poolHistory, *poolHistory]
}

func (i *image) fields() fields {
	return fields{
		&i.lastSweep, &i.lastPilot, &i.lastLease, &i.attempts, &i.spent, &i.lulls.gaps, &i.lulls.began, &i.pauses, &i.booked,
		&i.sweeps, &i.pilots, &i.leases, &i.badNodes, &i.histories, &i.hooksDue,
	}
}

func (n *badNode) fields() fields { return fields{&n.BadNode, &n.since} }

func (h *poolHistory) fields() fields {
	return fields{&h.waits, &h.boots, &h.sharing, &h.lastJoined, &h.cores, &h.peak, &h.peakAt}
}

type sweepImage struct {
	sweepState
	notes    map[int]saved[noteImage, *noteImage]
	fortunes []saved[fortune, *fortune]
	accused  []string
}

func (i *sweepImage) fields() fields {
	return fields{
		&i.id, &i.spec, &i.terms, &i.hold, &i.launch, &i.keys, &i.digests, &i.rows, &i.widest, &i.removed, &i.crippled, &i.firstBatch,
		&i.tasks, &i.classes, &i.notes, &i.after, &i.promised, &i.stranded, &i.lost,
		&i.fortunes, &i.accused, &i.done, &i.failed, &i.impatient, &i.unfit, &i.misses,
		&i.slots, &i.cores, &i.classSlots, &i.submitted, &i.finished, &i.failures, &i.failedCores,
		new(i.runtimes.fields()), &i.runtimes.recent, &i.held.count, &i.held.sum, new(i.peaks.fields()), &i.learned, &i.usage,
	}
}

func (m *moments) fields() fields { return fields{&m.count, &m.mean, &m.squares, &m.most} }

func (f *fortune) fields() fields {
	return fields{&f.site, &f.pool, &f.done, &f.failed, &f.streak, &f.acquittals, &f.doubted, &f.trials, &f.upheld, &f.overturned, &f.since, &f.class, &f.slowest}
}

type noteImage struct {
	note
	home, accuses string
}

func (i *noteImage) fields() fields {
	return fields{&i.retries, &i.reruns, &i.interruptions, &i.continuations, &i.rehomings, &i.cutAfter, &i.ran, &i.mem, &i.company, &i.home, &i.accuses}
}

type pilotImage struct {
	pilotState
	lanes []saved[laneImage, *laneImage]
}

func (i *pilotImage) fields() fields {
	return fields{&i.Pilot, &i.lanes, &i.idleSince, &i.used, &i.warm, &i.served}
}

type laneImage placement.Lane

func (i *laneImage) fields() fields {
	return fields{&i.Sweep, &i.Class, &i.Size, &i.Tasks, &i.Slots, &i.Stalled}
}

type leaseImage struct {
	leaseState
	sweep int
	pilot string
	tasks heldTasks
}

func (i *leaseImage) fields() fields {
	return fields{&i.id, &i.sweep, &i.pilot, &i.class, &i.needs, &i.booked, &i.granted, &i.tasks}
}

// heldTasks are saved as five varints for each that is not closed, since there can be a million.
type heldTasks []heldTask

func (tasks heldTasks) MarshalBinary() (data []byte, err error) {
	for _, t := range tasks {
		void := uint64(0)
		if t.closed {
			continue
		} else if t.void {
			void = 1
		}
		for _, n := range [...]uint64{uint64(t.position), uint64(t.attempt), void, t.output, uint64(t.outputSize)} {
			data = binary.AppendUvarint(data, n)
		}
	}
	return data, nil
}

func (tasks *heldTasks) UnmarshalBinary(data []byte) (err error) {
	for reader := bytes.NewReader(data); reader.Len() > 0; {
		var n [5]uint64
		for i := range n {
			if n[i], err = binary.ReadUvarint(reader); err != nil {
				return err
			}
		}
		*tasks = append(*tasks, heldTask{position: int(n[0]), attempt: int(n[1]), void: n[2] == 1, output: n[3], outputSize: int64(n[4])})
	}
	return nil
}

// Save returns a snapshot of all that has been taken. Nothing may have been decided since.
func (s *State) Save() *ledger.Snapshot {
	snapshot := &ledger.Snapshot{Seq: s.outcome.Draft.End().Ledger, Sweeps: slices.Sorted(maps.Keys(s.sweeps)), Oldest: math.MaxUint64}
	i := &image{State: s, histories: map[string]saved[poolHistory, *poolHistory]{}}
	needed := maps.Clone(s.sweeps) // with removed ones that others still wait for, or whose tasks are being stopped
	for _, sw := range s.sweeps {
		snapshot.Oldest = min(snapshot.Oldest, sw.firstBatch)
		for _, first := range slices.Concat(sw.all, sw.each) {
			needed[first.id] = first
		}
	}
	for _, lease := range inOrder(s.leases) {
		needed[lease.sweep.id] = lease.sweep
		add(&i.leases, &leaseImage{leaseState: *lease, sweep: lease.sweep.id, pilot: lease.pilot.ID, tasks: lease.tasks})
	}
	for _, sw := range inOrder(needed) {
		add(&i.sweeps, sw.image())
	}
	for _, pilot := range s.byAge {
		one := &pilotImage{pilotState: *pilot}
		for _, lane := range pilot.lanes {
			add(&one.lanes, new(laneImage(lane)))
		}
		add(&i.pilots, one)
	}
	for _, node := range inOrder(s.badNodes) {
		add(&i.badNodes, &node)
	}
	for pool, history := range s.histories {
		i.histories[pool] = saved[poolHistory, *poolHistory]{history}
	}
	snapshot.State = codec.Marshal(i.fields())
	return snapshot
}

func add[T any, P interface {
	*T
	fields() fields
}](list *[]saved[T, P], value *T) {
	*list = append(*list, saved[T, P]{value})
}

func (sw *sweepState) image() *sweepImage {
	i := &sweepImage{sweepState: *sw, notes: map[int]saved[noteImage, *noteImage]{}, accused: slices.Sorted(maps.Keys(sw.accused))}
	for position, n := range sw.notes {
		one := &noteImage{note: *n}
		if n.home != nil {
			one.home = n.home.ID
		}
		if n.accuses != nil {
			one.accuses = n.accuses.site
		}
		i.notes[position] = saved[noteImage, *noteImage]{one}
	}
	for _, node := range inOrder(sw.bySite) {
		add(&i.fortunes, node)
	}
	return i
}

// Restore returns the state in a snapshot, which may be empty. Drafts will follow the position end.
func Restore(snapshot []byte, end ledger.Position) (*State, error) {
	s := New(end)
	if snapshot == nil {
		return s, nil
	}
	i := &image{State: s}
	if err := codec.Unmarshal(snapshot, new(i.fields())); err != nil {
		return nil, fmt.Errorf("cannot read the snapshot; use the version of scaler that wrote this state directory: %w", err)
	}
	for pool, history := range i.histories {
		s.histories[pool] = history.value
	}
	for _, node := range i.badNodes {
		s.badNodes[node.value.Site] = *node.value
	}
	for _, one := range i.pilots {
		pilot := &one.value.pilotState
		pilot.leases, pilot.followers, pilot.history = map[int]*leaseState{}, map[taskRef]bool{}, s.historyOf(pilot.Pool)
		for _, lane := range one.value.lanes {
			pilot.lanes = append(pilot.lanes, placement.Lane(*lane.value))
		}
		s.pilots[pilot.ID], s.byAge = pilot, append(s.byAge, pilot)
	}
	for _, one := range i.sweeps {
		s.restoreSweep(one.value)
	}
	for _, one := range i.leases {
		lease := &one.value.leaseState
		lease.sweep, lease.pilot, lease.open = s.sweeps[one.value.sweep], s.pilots[one.value.pilot], len(one.value.tasks)
		lease.tasks = one.value.tasks
		s.leases[lease.id], lease.sweep.leases[lease.id], lease.pilot.leases[lease.id] = lease, lease, lease
	}
	maps.DeleteFunc(s.sweeps, func(_ int, sw *sweepState) bool { return sw.removed })
	s.epoch, s.agenda.everyone = 1, true
	return s, nil
}

// restoreSweep needs the pilots, and the sweeps before it.
func (s *State) restoreSweep(i *sweepImage) {
	sw := &i.sweepState
	s.sweeps[sw.id], sw.leases = sw, map[int]*leaseState{}
	if !sw.removed {
		for _, key := range sw.keys {
			s.byKey[key] = sw
		}
		if sw.spec.Name != "" {
			s.byName[sw.spec.Name] = sw
		}
		s.applyRelations(sw, sw.after)
	}
	if sw.unfinished() > 0 {
		s.active[sw.id] = sw
	}
	sw.bySite, sw.accused = map[string]*fortune{}, map[string]*fortune{}
	for _, node := range i.fortunes {
		sw.bySite[node.value.site] = node.value
	}
	for _, site := range i.accused {
		sw.accused[site] = sw.bySite[site]
	}
	sw.notes, sw.byKind = map[int]*note{}, map[kindKey]*queue{}
	for position, one := range i.notes {
		n := sw.note(position)
		*n = one.value.note
		if n.home, n.accuses = s.pilots[one.value.home], sw.bySite[one.value.accuses]; n.home != nil {
			n.home.followers[taskRef{sw, position}] = true
		}
	}
	sw.needs = sw.classes.Resolve(sw.terms.Limits.Needs)
	sw.openQueues()
	sw.tasks.runsOf(sweep.Queued, sw.enqueue)
}
