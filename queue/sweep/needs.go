package sweep

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"scaler/internal/units"
)

// WholeGPU is one device, in the unit of Size.GPUs.
const WholeGPU = 1000

// Size is what a task books, or what a node offers.
type Size struct {
	CPUs int `cbor:"1,keyasint,omitempty"`
	// Mem is zero for a task that books none, and for a node whose memory is not known.
	Mem  int64 `cbor:"2,keyasint,omitempty"`
	GPUs int   `cbor:"3,keyasint,omitempty"`
	// Resources are counted by name: licences, scratch space.
	Resources map[string]int `cbor:"4,keyasint,omitempty"`
	// Company, unless zero, says that the task may be what kills its pilots, and how many such tasks may share one.
	Company int `cbor:"5,keyasint,omitempty"`
}

// Devices is its GPUs, in devices.
func (s Size) Devices() float64 { return float64(s.GPUs) / WholeGPU }

// PartOf is the largest part that it takes of a node's cores, memory or GPUs.
func (s Size) PartOf(node Size) float64 {
	part := max(float64(s.CPUs)/float64(node.CPUs), float64(s.GPUs)/float64(max(1, node.GPUs)))
	if node.Mem > 0 {
		part = max(part, float64(s.Mem)/float64(node.Mem))
	}
	return part
}

// Equal reports whether two sizes are the same.
func (s Size) Equal(other Size) bool {
	return s.CPUs == other.CPUs && s.Mem == other.Mem && s.GPUs == other.GPUs && s.Company == other.Company && maps.Equal(s.Resources, other.Resources)
}

// Compare orders sizes by what is scarcest: GPUs, then cores, then memory.
func (s Size) Compare(other Size) int {
	return cmp.Or(cmp.Compare(s.GPUs, other.GPUs), cmp.Compare(s.CPUs, other.CPUs), cmp.Compare(s.Mem, other.Mem))
}

// Envelope returns the least size that has room for either.
func (s Size) Envelope(other Size) Size {
	both := Size{CPUs: max(s.CPUs, other.CPUs), Mem: max(s.Mem, other.Mem), GPUs: max(s.GPUs, other.GPUs), Resources: s.Resources}
	if len(other.Resources) > 0 {
		both.Resources = maps.Clone(other.Resources)
		for name, amount := range s.Resources {
			both.Resources[name] = max(amount, other.Resources[name])
		}
	}
	return both
}

// Holds reports whether an empty node has room for a task. Resources that are shared by the whole
// cluster are not the node's concern.
func (s Size) Holds(task Size, shared map[string]int) bool {
	for name, amount := range task.Resources {
		if _, isShared := shared[name]; !isShared && amount > s.Resources[name] {
			return false
		}
	}
	return task.CPUs <= s.CPUs && task.GPUs <= s.GPUs && (task.Mem <= s.Mem || s.Mem == 0)
}

func (s Size) String() string {
	parts := []string{units.Count(s.CPUs, "core")}
	if s.Mem > 0 {
		parts = append(parts, units.FormatSize(s.Mem))
	}
	if s.GPUs > 0 {
		parts = append(parts, GPUText(s.GPUs))
	}
	for _, name := range slices.Sorted(maps.Keys(s.Resources)) {
		parts = append(parts, fmt.Sprintf("%s=%d", name, s.Resources[name]))
	}
	return strings.Join(parts, ", ")
}

// GPUText prints an amount of GPUs.
func GPUText(amount int) string {
	if amount%WholeGPU == 0 {
		return units.Count(amount/WholeGPU, "GPU")
	}
	return strconv.FormatFloat(float64(amount)/WholeGPU, 'f', -1, 64) + " of a GPU"
}

// Needs is what one task asks for. Its Mem is enforced as well as booked.
type Needs struct {
	Size     Size          `cbor:"1,keyasint,omitzero"`
	MemLimit int64         `cbor:"2,keyasint,omitempty"` // enforced, but not booked
	Time     time.Duration `cbor:"3,keyasint,omitempty"` // zero: no limit
}

// Or fills in from other what n leaves at zero.
func (n Needs) Or(other Needs) Needs {
	resources := n.Size.Resources
	if len(other.Size.Resources) > 0 {
		resources = maps.Clone(other.Size.Resources)
		maps.Copy(resources, n.Size.Resources)
	}
	return Needs{
		Size:     Size{CPUs: cmp.Or(n.Size.CPUs, other.Size.CPUs), Mem: cmp.Or(n.Size.Mem, other.Size.Mem), GPUs: cmp.Or(n.Size.GPUs, other.Size.GPUs), Resources: resources},
		MemLimit: cmp.Or(n.MemLimit, other.MemLimit), Time: cmp.Or(n.Time, other.Time),
	}
}

// OrDefault gives a task one core unless it asks for more.
func (n Needs) OrDefault() Needs { return n.Or(Needs{Size: Size{CPUs: 1}}) }

// Limits on rows that carry their own needs, which keep a submission within one message.
const (
	MaxClasses     = 1<<16 - 1
	MaxClassedRows = 10_000_000
)

// Classes are the needs that rows carry. The zero value says that they carry none.
type Classes struct {
	// Needs has each distinct one, the largest first.
	Needs []Needs `cbor:"1,keyasint,omitempty"`
	// ByRow has an index into Needs for each position, in two bytes, the low one first.
	ByRow []byte `cbor:"2,keyasint,omitempty"`
}

// Validate refuses classes that do not cover that many rows.
func (c *Classes) Validate(rows int) error {
	if c.ByRow == nil && len(c.Needs) <= 1 {
		return nil
	}
	covered := len(c.ByRow) == 2*rows
	for position := 0; covered && position < rows; position++ {
		covered = c.Of(position) < len(c.Needs)
	}
	if !covered {
		return errors.New("the needs that were sent do not match the rows")
	}
	return nil
}

// Of returns the class of the task at a position.
func (c *Classes) Of(position int) int {
	if c.ByRow == nil {
		return 0
	}
	return int(c.ByRow[2*position]) | int(c.ByRow[2*position+1])<<8
}

// Resolve returns what each class needs, given what holds for the whole sweep. There is at least one.
func (c *Classes) Resolve(common Needs) []Needs {
	resolved := make([]Needs, max(1, len(c.Needs)))
	copy(resolved, c.Needs)
	for i := range resolved {
		resolved[i] = common.Or(resolved[i]).OrDefault()
	}
	return resolved
}

// Life is how much of the walltime that a pilot has left it can run tasks for. It needs the rest to stop them and report.
func Life(left time.Duration) time.Duration { return left - min(time.Minute, left/20) }
