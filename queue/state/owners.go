package state

import (
	"fmt"
	"slices"
	"strconv"

	"scaler/queue/ledger"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

// ownerTicks is how many ticks an owner may be silent for. They stand still with the server.
const ownerTicks = 120

// owner is a client whose sweeps and objects go when it does.
type owner struct {
	ticks int
	// heard says that it has shown this server that it lives. Until then nothing is started for it.
	heard bool
}

// Own notes that an owner lives, and returns the ledger's last batch.
func (s *State) Own(key string) (uint64, error) {
	if !keyForm.MatchString(key) {
		return 0, fmt.Errorf("%q is not an owner's key", key)
	}
	s.owners[key] = owner{ownerTicks, true}
	return s.outcome.Draft.End().Ledger, nil
}

// AwaitOwners gives those of the ledger, and of objects under keys that no sweep has, time to be heard.
func (s *State) AwaitOwners(objectKeys []string) {
	for _, key := range objectKeys {
		s.owners[key] = owner{ticks: ownerTicks}
	}
	for _, sw := range s.sweeps {
		if delete(s.owners, sw.spec.Objects); sw.spec.Owner != "" {
			s.owners[sw.spec.Owner] = owner{ticks: ownerTicks}
		}
	}
}

// Disown cancels and removes all that is an owner's.
func (s *State) Disown(key string) (wire.None, error) {
	if !keyForm.MatchString(key) {
		return wire.None{}, fmt.Errorf("%q is not an owner's key", key)
	}
	for _, sw := range slices.Backward(inOrder(s.sweeps)) { // followers before those that they follow
		if sw.spec.Objects == key && sw.spec.Owner == "" { // a submission that was slow to come
			delete(s.owners, key)
			return wire.None{}, nil
		} else if sw.spec.Owner == key {
			s.remove(sw)
		}
	}
	delete(s.owners, key)
	s.outcome.Discards = append(s.outcome.Discards, key)
	return wire.None{}, nil
}

func (s *State) expireOwners() {
	for key, o := range s.owners {
		o.ticks--
		if s.owners[key] = o; o.ticks < 0 {
			_, _ = s.Disown(key) // a stray directory's name may be no key, and is left alone
			delete(s.owners, key)
		}
	}
}

func (s *State) isOrphan(sw *sweepState) bool {
	return sw.spec.Owner != "" && !s.owners[sw.spec.Owner].heard
}

// Append adds rows to a sweep that its owner keeps open.
func (s *State) Append(request wire.AppendRequest) (wire.None, error) {
	sw, err := s.find(strconv.Itoa(request.Sweep))
	if err != nil || sw.tasks.size() > request.Existing { // it has been asked before
		return wire.None{}, err
	}
	added := sweep.Rows(nil).Append(false, request.Rows...)
	if sw.spec.Owner == "" || sw.classes.ByRow != nil || len(sw.each) > 0 || sw.tasks.size()+added.Count() > sweep.MaxTasks || len(added) != len(request.Packs) {
		return wire.None{}, fmt.Errorf("sweep %d takes no more rows", sw.id)
	}
	for _, pack := range request.Packs {
		if err := s.acceptData(sw.keys[0], len(pack)); err != nil {
			return wire.None{}, err
		}
	}
	for i, pack := range request.Packs {
		added[i].Pack = s.outcome.Draft.AddRows(sw.keys[0], pack)
	}
	s.write(ledger.Record{Append: &ledger.Append{Sweep: sw.id, Rows: added}})
	return wire.None{}, nil
}

func (sw *sweepState) applyAppend(rows sweep.Rows) {
	before := sw.tasks.size()
	sw.addRows(rows)
	sw.reconsider(sweep.Span{First: before, End: sw.tasks.size()})
}
