package statedir

import (
	"errors"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
)

// heldBy returns a directory whose lock names this process, with some change.
func heldBy(t *testing.T, change func(*Owner)) Dir {
	dir := Dir(filepath.Join(t.TempDir(), "state"))
	owner, err := self()
	change(&owner)
	if err := errors.Join(err, dir.Create()); err != nil {
		t.Fatal(err)
	}
	if won, err := dir.succeed(0, owner); !won {
		t.Fatal(err)
	}
	return dir
}

func TestOnlyAProvablyDeadOwnerIsSucceeded(t *testing.T) {
	for name, c := range map[string]struct {
		change          func(*Owner)
		plain, takeOver bool
	}{
		"alive here":         {func(*Owner) {}, false, false},
		"its id was reused":  {func(o *Owner) { o.Started-- }, true, true},
		"the host restarted": {func(o *Owner) { o.Boot = "earlier" }, true, true},
		"another login node": {func(o *Owner) { o.Host, o.PID = "login2", 1<<30 }, false, true},
	} {
		for takeOver, want := range map[bool]bool{false: c.plain, true: c.takeOver} {
			_, err := heldBy(t, c.change).Claim(Owner{}, func(o Owner) bool { return takeOver && !o.Here() })
			if _, held := errors.AsType[*HeldError](err); held == want || (err == nil) != want {
				t.Errorf("%s, take over %t: %v", name, takeOver, err)
			}
		}
	}
}

func TestRivalsNeverHoldTheDirectoryTogether(t *testing.T) {
	dir := heldBy(t, func(o *Owner) { o.Started-- })
	var holders, wins atomic.Int32
	var rivals sync.WaitGroup
	for range 8 {
		rivals.Go(func() {
			for range 200 {
				lock, err := dir.Claim(Owner{}, func(Owner) bool { return false })
				if err != nil {
					continue
				}
				if wins.Add(1); holders.Add(1) != 1 || lock.Lost() {
					t.Error("two hold it")
				}
				holders.Add(-1)
				if err := lock.Release(nil, false); err != nil {
					t.Error(err)
				}
			}
		})
	}
	if rivals.Wait(); wins.Load() == 0 {
		t.Error("nobody won")
	}
}
