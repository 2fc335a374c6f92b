package view

import (
	"fmt"
	"math"
	"time"

	"scaler/internal/units"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

// Report is what a sweep has taken. Scripts rely on these names.
type Report struct {
	Sweep
	Wall float64 `json:"wall_s"`
	// Held is its share of the pilots that ran it, Used what its attempts booked, and Wasted the part that did not succeed.
	Held     float64      `json:"held_core_h"`
	Used     float64      `json:"used_core_h"`
	Wasted   float64      `json:"wasted_core_h"`
	Runtimes Distribution `json:"runtime_s"`
	Peaks    Distribution `json:"peak_mem_bytes"`
	Advice   []string     `json:"advice"`
}

// Distribution is how a figure is spread over tasks. Bin i of Counts lies between Edges i and i+1.
type Distribution struct {
	Median  float64   `json:"median"`
	Highest []Extreme `json:"highest"`
	Edges   []float64 `json:"edges"`
	Counts  []int     `json:"counts"`
}

// Extreme is one task's figure.
type Extreme struct {
	Index int     `json:"index"`
	Value float64 `json:"value"`
}

func newDistribution(spread sweep.Spread, rows sweep.Rows, unit float64) Distribution {
	d := Distribution{Median: float64(spread.Median()) / unit, Highest: []Extreme{}, Edges: []float64{}, Counts: append([]int{}, spread.Counts...)}
	for _, extreme := range spread.Extremes {
		d.Highest = append(d.Highest, Extreme{rows.Index(extreme.Position), float64(extreme.Value) / unit})
	}
	for i := 0; i <= len(spread.Counts) && spread.Counts != nil; i++ {
		d.Edges = append(d.Edges, float64(spread.Edge(i))/unit)
	}
	return d
}

// NewReport needs the sweep's rows only to give extremes their indexes.
func NewReport(d wire.Description, usage sweep.Usage) Report {
	const hour = 3600
	end := d.Finished
	if d.Tasks.Unfinished() > 0 {
		end = time.Now()
	}
	usage.Held = max(usage.Held, usage.Used) // they come from two clocks
	return Report{
		Sweep: NewSweep(d.Sweep), Wall: end.Sub(d.Submitted).Seconds(), Held: usage.Held / hour, Used: usage.Used / hour, Wasted: usage.Wasted / hour,
		Runtimes: newDistribution(usage.Runtimes, d.Rows, float64(time.Second)), Peaks: newDistribution(usage.Peaks, d.Rows, 1), Advice: advise(d.Limits.Needs, usage),
	}
}

// worthAdvice is the core-seconds below which a loss is not worth mentioning.
const worthAdvice = 600

func advise(asked sweep.Needs, usage sweep.Usage) []string {
	advice := []string{}
	say := func(format string, args ...any) { advice = append(advice, fmt.Sprintf(format, args...)) }
	if peak, enough := usage.Peaks.Most(), withRoom(usage.Peaks.Most()); peak > 0 && 3*enough <= 2*asked.Size.Mem {
		say("Tasks asked for %s and peaked at %s: --mem %s would fit more of them on a node.", units.FormatSize(asked.Size.Mem), RoughSize(float64(peak)), units.ExactSize(enough))
	}
	if busy := usage.CPU / usage.Timed; usage.Timed > 0 && asked.Size.CPUs > 1 && 2*busy <= float64(asked.Size.CPUs) {
		say("Tasks asked for %d cores and kept %.1f busy on average: try --cpus %.0f.", asked.Size.CPUs, busy, max(1, math.Ceil(busy-0.1)))
	}
	longest := time.Duration(usage.Runtimes.Most())
	if enough := (2 * longest).Truncate(5*time.Minute) + 5*time.Minute; longest > 0 && 2*enough <= asked.Time {
		say("Tasks asked for %s and took %s at most: with --time %s, shorter jobs would do, and start sooner.",
			units.FormatDuration(asked.Time), units.FormatDuration(longest), units.FormatDuration(enough))
	}
	if usage.Wasted >= max(worthAdvice, usage.Used/10) {
		say("%.0f%% of the core-hours used went to attempts that failed or were cut off.", 100*usage.Wasted/usage.Used)
	}
	switch median := usage.Runtimes.Median(); {
	case usage.Held-usage.Used < max(worthAdvice, usage.Used):
	case int64(longest) > 5*median:
		say("Most of the core-hours held were idle, and the slowest task took %d times the median: start slow tasks first, or split them.", int64(longest)/max(median, 1))
	default:
		say("Most of the core-hours held were idle: try --prefer cost, or a lower --max-nodes.")
	}
	return advice
}

// withRoom adds a fifth, and rounds up to a size that is easy to type.
func withRoom(size int64) int64 {
	size += size / 5
	step := int64(100 << 20)
	if size > 1<<30 {
		step = 1 << 30
	}
	return (size + step - 1) / step * step
}

// RoughSize prints a size to two or three digits.
func RoughSize(size float64) string {
	unit := math.Pow(1024, math.Floor(math.Log2(max(size, 1))/10))
	if size < 10*unit {
		unit /= 10
	}
	return units.FormatSize(int64(math.Round(math.Round(size/unit) * unit)))
}
