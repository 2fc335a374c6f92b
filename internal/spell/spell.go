// Package spell finds what a mistyped name was meant to be.
package spell

import (
	"strings"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
)

// Closest returns the known name that is most like the typed one, and whether it is near enough to suggest.
func Closest(typed string, known []string) (meant string, near bool) {
	best := max(2, utf8.RuneCountInString(typed)/3) + 1
	for _, name := range known {
		distance := levenshtein.ComputeDistance(strings.ToLower(typed), strings.ToLower(name))
		if len(name) >= 3 && strings.HasPrefix(typed, name) { // "memory" for "mem"
			distance = min(distance, 2)
		}
		if distance < best {
			meant, best = name, distance
		}
	}
	return meant, meant != ""
}
