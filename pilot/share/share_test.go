package share_test

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"scaler/internal/machine"
	"scaler/internal/testrig/seeded"
	"scaler/pilot/share"
)

// twoSockets has 16 cores, numbered as Linux does: thread n and n+16 are siblings, and cores 0 to 7 are one node.
func twoSockets() *share.Cores {
	var cores []machine.Core
	for n := range 16 {
		cores = append(cores, machine.Core{Node: fmt.Sprint(n / 8), Threads: []int{n, n + 16}})
	}
	return share.NewCores(cores)
}

func TestCoresAreDisjointLocalAndSplitOnlyWhenNeeded(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		cores, used := twoSockets(), map[int]bool{}
		var held [][]int
		for range 40 {
			n := seeded.Pick(t, 1, 2, 3, 4, 8, 20)
			for len(used)+n > 32 || len(held) > 0 && seeded.Int(t, 0, 2) == 0 {
				i := seeded.Int(t, 0, len(held)-1)
				for _, thread := range held[i] {
					delete(used, thread)
				}
				cores.Give(held[i])
				held = slices.Delete(held, i, i+1)
			}
			var free, halves [2]int
			for thread := range 32 {
				if !used[thread] {
					if free[thread%16/8]++; used[thread^16] {
						halves[thread%16/8]++
					}
				}
			}
			threads, nodes := cores.Take(n), map[int]bool{}
			for _, thread := range threads {
				if nodes[thread%16/8] = true; used[thread] {
					t.Fatalf("thread %d was handed out twice", thread)
				}
				used[thread] = true
			}
			split := slices.DeleteFunc(slices.Clone(threads), func(thread int) bool { return used[thread^16] })
			if len(threads) != n || len(nodes) > 1 && slices.Max(free[:]) >= n || len(split) > 1 || len(split) == 1 && halves[split[0]%16/8] >= 1 && n == 1 {
				t.Fatalf("for %d of %v free, got %v", n, free, threads)
			}
			held = append(held, threads)
		}
	})
}

func TestGPUsAreSharedOnlyByFractions(t *testing.T) {
	gpus := make(share.GPUs, 3)
	for _, c := range []struct {
		amount int
		want   []int
	}{{500, []int{0}}, {2000, []int{1, 2}}, {1000, nil}, {600, nil}, {500, []int{0}}, {0, nil}} {
		if got, ok := gpus.Take(c.amount); !slices.Equal(got, c.want) || ok != (c.want != nil || c.amount == 0) {
			t.Errorf("for %d, got %v", c.amount, got)
		}
	}
	gpus.Give([]int{1, 2}, 2000)
	if _, ok := gpus.Take(3000); ok || !slices.Equal(gpus, share.GPUs{1000, 0, 0}) {
		t.Errorf("in use: %v", gpus)
	}
}
