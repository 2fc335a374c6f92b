// Package shell writes text so that a POSIX shell reads it back unchanged.
package shell

import (
	"regexp"
	"slices"
	"strings"
)

var plainWord = regexp.MustCompile(`^[\w./:,+@%-][\w./:,+@%=-]*$`)

// Quote returns text as one word. The POSIX mode of mvdan.cc/sh refuses newlines and tabs, which
// single quotes hold perfectly well.
func Quote(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// Join returns a command line that runs argv.
func Join(argv []string) string {
	words := make([]string, len(argv))
	for i, arg := range argv {
		words[i] = Quote(arg)
	}
	return strings.Join(words, " ")
}

// Display returns a command line for people to read, which leaves placeholders such as {i} unquoted.
func Display(argv []string) string {
	words := slices.Clone(argv)
	for i, arg := range argv {
		if !plainWord.MatchString(withoutBraces.Replace(arg)) {
			words[i] = Quote(arg)
		}
	}
	return strings.Join(words, " ")
}

var withoutBraces = strings.NewReplacer("{", "_", "}", "_")
