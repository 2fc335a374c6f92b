// Package seeded makes property tests repeatable. To explore, pass -rapid.seed=0 -rapid.checks=100000.
package seeded

import (
	"errors"
	"flag"
	"testing"

	"pgregory.net/rapid"
)

func init() {
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "300"), flag.Set("rapid.nofailfile", "true"), flag.Set("rapid.shrinktime", "3s")); err != nil {
		panic(err)
	}
}

// Check tests a property.
func Check(t *testing.T, property func(*rapid.T)) {
	t.Helper()
	rapid.Check(t, property)
}

// Int draws a number from least to most.
func Int(t *rapid.T, least, most int) int { return rapid.IntRange(least, most).Draw(t, "n") }

// Pick draws one of the choices.
func Pick[T any](t *rapid.T, choices ...T) T { return rapid.SampledFrom(choices).Draw(t, "choice") }

// Text draws a string of the characters that shells and file formats treat specially.
func Text(t *rapid.T) string {
	return rapid.StringOfN(rapid.RuneFrom([]rune("ab1 \t\n'\"\\$`(){};,|&*#-=é")), 0, 8, -1).Draw(t, "text")
}
