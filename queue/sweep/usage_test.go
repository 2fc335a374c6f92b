package sweep

import (
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"scaler/internal/testrig/seeded"
)

func TestASpreadBinsEveryValueAndKnowsItsMedian(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		var spread Spread
		values := rapid.SliceOfN(rapid.Int64Range(4, 1<<55), 1, 40).Draw(t, "values")
		for i, value := range values {
			spread.add(i, value)
		}
		for bin, count := range spread.Counts {
			outside := func(value int64) bool { return value < spread.Edge(bin) || value >= spread.Edge(bin+1) }
			if within := slices.DeleteFunc(slices.Clone(values), outside); len(within) != count {
				t.Fatalf("bin %d counts %d of %v", bin, count, within)
			}
		}
		slices.Sort(values)
		if median := values[(len(values)-1)/2]; spread.Most() != values[len(values)-1] || math.Abs(float64(spread.Median()-median)) > float64(median)/8+1 {
			t.Fatalf("the median is %d and the most %d", spread.Median(), spread.Most())
		}
	})
}
