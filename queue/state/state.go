// Package state is the queue's state and its rules, with no I/O. State changes only by folding
// ledger records, whether they are being replayed or have just been decided: that is Apply, and the
// methods named apply. The rest decide: they turn a request into records, and into orders for pilots.
//
// A State belongs to one goroutine.
package state

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/RoaringBitmap/roaring/v2"

	"scaler/queue/ledger"
	"scaler/queue/placement"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

// State is the fold of the ledger, with what has been decided but not yet committed.
type State struct {
	sweeps map[int]*sweepState
	byName map[string]*sweepState
	byKey  map[string]*sweepState
	// active holds the sweeps that have unfinished tasks, so that dispatch need not visit the rest.
	active   map[int]*sweepState
	pilots   map[string]*pilotState
	byAge    []*pilotState // the same pilots, oldest first
	leases   map[int]*leaseState
	pauses   map[string]ledger.PoolPause
	badNodes map[string]badNode
	// booked is how much of each named resource running tasks hold.
	booked    map[string]int
	histories map[string]*poolHistory
	hooksDue  map[int]bool
	lulls     lulls
	spent     float64

	lastSweep, lastPilot, lastLease int
	attempts                        int // that have ended

	// What follows is not in the ledger.
	// OnFinish is what to run when a sweep ends that names nothing itself.
	OnFinish string
	now      time.Time
	cluster  Cluster
	// epoch counts the changes that can alter which pools a task may use.
	epoch   int
	agenda  agenda
	disk    wire.Disk
	closing bool
	// syncTime is how long a write takes at best.
	syncTime time.Duration
	uploads  map[string]*upload
	owners   map[string]owner
	outcome  Outcome
}

// Outcome is what decisions have produced. Nothing in it may be acted on before Draft is committed.
type Outcome struct {
	Draft      *ledger.Draft
	Deliveries []Delivery
	// Discards lists keys whose data is no longer needed.
	Discards []string
	// Freed is how many outcomes have gone with removed sweeps.
	Freed int
}

// Delivery is an order for a pilot. A lease's tasks still lack their values, which are in Rows.
type Delivery struct {
	Session wire.Session
	Order   wire.Order
	Rows    sweep.Rows
}

type sweepState struct {
	id      int
	spec    sweep.Spec
	terms   ledger.Terms
	hold    ledger.Hold
	launch  uint64
	keys    []string // output is stored under the first
	digests []string // of each set of rows that has been submitted
	rows    sweep.Rows
	widest  int
	removed bool
	// firstBatch is the one with its submission.
	firstBatch uint64
	// crippled says that a repair found its launch or rows gone, and lost has the tasks whose outcome was.
	crippled bool
	lost     roaring.Bitmap

	tasks table
	queues
	relations
	fortunes

	leases map[int]*leaseState
	// slots is how many tasks run, on cores. classSlots has them by class.
	slots, cores int
	classSlots   []int

	submitted, finished time.Time
	runtimes            runtimes
	held                ages
	peaks               moments
	usage               sweep.Usage
	learned             int64 // what tasks book that ask for no memory
	// Failures since the sweep was last resumed.
	failures    int
	failedCores time.Duration
}

type pilotState struct {
	ledger.Pilot
	lanes      []placement.Lane
	leases     map[int]*leaseState
	followers  map[taskRef]bool
	idleSince  time.Time
	used, warm bool // it has been given a task, and a Python call
	history    *poolHistory
	// served has the core-seconds that each sweep has used of it, with all removed ones under 0.
	served map[int]float64

	// session is empty while the pilot is not known to be listening.
	session wire.Session
	crowded bool
	hold    placement.Hold
	due     bool // it is on the agenda
}

type taskRef struct {
	sweep    *sweepState
	position int
}

type leaseState struct {
	id      int
	sweep   *sweepState
	pilot   *pilotState
	class   int
	needs   sweep.Needs
	booked  sweep.Size
	granted time.Time
	tasks   []heldTask // by position
	open    int
}

type heldTask struct {
	position, attempt int
	closed            bool
	// void says that the task was cancelled: the attempt holds its cores, but decides nothing.
	void       bool
	output     uint64
	outputSize int64
}

// New returns the state of an empty ledger. Drafts will follow the position end.
func New(end ledger.Position) *State {
	return &State{
		sweeps: map[int]*sweepState{}, byName: map[string]*sweepState{}, byKey: map[string]*sweepState{},
		active: map[int]*sweepState{}, pilots: map[string]*pilotState{}, leases: map[int]*leaseState{},
		pauses: map[string]ledger.PoolPause{}, badNodes: map[string]badNode{}, booked: map[string]int{}, histories: map[string]*poolHistory{},
		hooksDue: map[int]bool{}, uploads: map[string]*upload{}, owners: map[string]owner{}, outcome: Outcome{Draft: ledger.NewDraft(end)},
	}
}

// SetTime sets the time of the decisions that follow.
func (s *State) SetTime(now time.Time) { s.now = now }

// Tick makes the decisions that the passing of time calls for. It is due a few times a second.
func (s *State) Tick() {
	// Time changes little about where tasks fit, and looking at thousands of pilots takes long.
	s.agenda.ticks++
	s.agenda.everyone = s.agenda.everyone || s.agenda.ticks%(1+len(s.pilots)/500) == 0
	s.expireBans()
	s.expireOwners()
	for _, sw := range inOrder(s.active) {
		s.reviewNodes(sw)
		s.pauseIfUnfit(sw)
	}
}

// Disk gives access to the state directory's size and budget.
func (s *State) Disk() *wire.Disk { return &s.disk }

// Decided reports whether there is anything to take.
func (s *State) Decided() bool {
	return !s.outcome.Draft.Empty() || len(s.outcome.Deliveries) > 0 || len(s.outcome.Discards) > 0
}

// Take hands over what has been decided since the last call.
func (s *State) Take() Outcome {
	taken := s.outcome
	taken.Draft.Totals = s.Totals()
	s.outcome = Outcome{Draft: ledger.NewDraft(taken.Draft.End())}
	return taken
}

func (s *State) write(record ledger.Record) {
	s.Apply(s.outcome.Draft.Add(s.now, record), s.now, record)
}

// Touch drafts a record that changes nothing.
func (s *State) Touch() { s.write(ledger.Record{}) }

// order sends an order to a pilot that is listening. One that is not gets it when it joins again.
func (s *State) order(pilot *pilotState, order wire.Order, rows sweep.Rows) {
	if pilot.session != "" {
		s.outcome.Deliveries = append(s.outcome.Deliveries, Delivery{Session: pilot.session, Order: order, Rows: rows})
	}
}

func (p *pilotState) where() ledger.Where {
	return ledger.Where{Pilot: p.ID, Pool: p.Pool, Node: p.Node}
}

// inOrder returns a map's values by ascending key, to keep decisions repeatable.
func inOrder[K cmp.Ordered, V any](byKey map[K]V) []V {
	values := make([]V, 0, len(byKey))
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		values = append(values, byKey[key])
	}
	return values
}

// pilotsInOrder returns a copy of byAge, which is safe to filter, or to walk while pilots go.
func (s *State) pilotsInOrder() []*pilotState { return slices.Clone(s.byAge) }
