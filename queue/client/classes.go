package client

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"scaler/queue/sweep"
	"scaler/queue/wire"
)

// classifier sorts rows by the needs that they carry.
type classifier struct {
	needsOf func(index int, values []string) (sweep.Needs, error)
	known   map[classKey]int
	sweep.Classes
}

type classKey struct {
	cpus, gpus    int
	mem, memLimit int64
	time          time.Duration
	resources     string
}

func (c *classifier) add(index int, values []string) error {
	needs, err := c.needsOf(index, values)
	if err != nil {
		return fmt.Errorf("task %d: %w", index, err)
	}
	key := classKey{needs.Size.CPUs, needs.Size.GPUs, needs.Size.Mem, needs.MemLimit, needs.Time, ""}
	if needs.Size.Resources != nil {
		key.resources = fmt.Sprint(needs.Size.Resources)
	}
	class, known := c.known[key]
	switch {
	case len(c.ByRow) == 2*sweep.MaxClassedRows:
		return fmt.Errorf("a sweep whose rows carry their own needs may have %d tasks at most: split it", sweep.MaxClassedRows)
	case !known && len(c.Needs) == sweep.MaxClasses:
		return fmt.Errorf("a sweep's rows may carry %d different needs at most: round them up to fewer values", sweep.MaxClasses)
	case !known:
		class, c.known[key], c.Needs = len(c.Needs), len(c.Needs), append(c.Needs, needs)
	}
	c.ByRow = binary.LittleEndian.AppendUint16(c.ByRow, uint16(class))
	return nil
}

// sorted puts the largest first, since small tasks fill the gaps that large ones leave.
func (c *classifier) sorted() sweep.Classes {
	order := slices.Sorted(maps.Values(c.known))
	slices.SortStableFunc(order, func(a, b int) int {
		return cmp.Or(c.Needs[b].OrDefault().Size.Compare(c.Needs[a].OrDefault().Size), cmp.Compare(c.Needs[b].Time, c.Needs[a].Time))
	})
	sorted, rank := sweep.Classes{}, make([]uint16, len(order))
	for place, class := range order {
		sorted.Needs, rank[class] = append(sorted.Needs, c.Needs[class]), uint16(place)
	}
	for position := range len(c.ByRow) / 2 {
		sorted.ByRow = binary.LittleEndian.AppendUint16(sorted.ByRow, rank[c.Of(position)])
	}
	return sorted
}

func (s Submission) classifier() *classifier {
	return &classifier{needsOf: s.RowNeeds, known: map[classKey]int{}}
}

// Classes returns the needs that the submission's own rows carry.
func (s Submission) Classes() (sweep.Classes, error) {
	if s.RowNeeds == nil {
		return sweep.Classes{}, nil
	}
	classes := s.classifier()
	err := s.Rows.Each(classes.add)
	return classes.sorted(), err
}

// classify returns the needs of the rows that a sweep has, if it exists, and of those that are added.
func (c *Client) classify(ctx context.Context, s Submission, existing *wire.Description, added *RowSet) (sweep.Classes, error) {
	if existing == nil || !slices.EqualFunc(existing.Spec.Fields, s.Rows.Fields, strings.EqualFold) { // the server will refuse the latter
		return s.Classes()
	}
	classes := s.classifier()
	for position := range existing.Rows.Count() {
		values, err := c.reader.Values(ctx, existing.Rows, position)
		if err == nil {
			err = classes.add(existing.Rows.Index(position), values)
		}
		if err != nil {
			return sweep.Classes{}, err
		}
	}
	err := added.Each(func(index int, values []string) error {
		if !added.Array {
			index += existing.Rows.Count()
		}
		return classes.add(index, values)
	})
	return classes.sorted(), err
}
