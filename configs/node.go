package configs

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"scaler/internal/spell"
)

// Limits on a file, far above real use.
const (
	maxFileBytes = 256 << 10
	maxNesting   = 16
	// maxMistakes is how many are reported at once.
	maxMistakes = 10
)

// node is a value in either format, with its line. Scalars stay as they were typed: a parser's own
// conversions would make 83 of the account 0123.
type node struct {
	line   int
	kind   kind
	text   string
	items  []*node
	fields []field
}

type kind uint8

const (
	nothing kind = iota
	scalar
	list
	table
)

type field struct {
	key   string
	line  int
	value *node
}

// mistakes collects what is wrong with a file.
type mistakes struct {
	path string
	list []error
}

func (m *mistakes) add(line int, format string, args ...any) {
	if len(m.list) < maxMistakes {
		m.list = append(m.list, fmt.Errorf("%s:%d: %s", m.path, line, fmt.Sprintf(format, args...)))
	}
}

func (m *mistakes) err() error { return errors.Join(m.list...) }

// scalar returns a field's text, and whether it has one.
func (m *mistakes) scalar(f field) (string, bool) {
	switch f.value.kind {
	case nothing:
		m.add(f.line, "%s has no value: give it one, or leave it out", f.key)
	case list, table:
		m.add(f.line, "%s takes a single value, not a list or a table", f.key)
	}
	return f.value.text, f.value.kind == scalar
}

// texts returns a list of texts. One alone needs no brackets.
func (m *mistakes) texts(f field) (texts []string) {
	items := f.value.items
	if f.value.kind == scalar || f.value.kind == table {
		items = []*node{f.value}
	}
	for _, item := range items {
		if item.kind != scalar {
			m.add(item.line, "%s takes a list of texts: put quotes around each", f.key)
		}
		texts = append(texts, item.text)
	}
	return texts
}

// table returns the fields of a table, each key once, as spelt by canonical.
func (m *mistakes) table(f field, canonical func(string) string) (fields []field) {
	if f.value.kind == scalar || f.value.kind == list {
		m.add(f.line, "%s takes a table of names and their values, not a list or a single value", f.key)
	}
	first := map[string]int{}
	for _, entry := range f.value.fields {
		entry.key = canonical(entry.key)
		if line, again := first[entry.key]; again {
			m.add(entry.line, "%s is given twice, here and on line %d: keep one", entry.key, line)
			continue
		}
		first[entry.key], fields = entry.line, append(fields, entry)
	}
	return fields
}

func asTyped(name string) string { return name }

// asKey lets a key be spelt like its flag, or in capitals.
func asKey(name string) string { return strings.ReplaceAll(strings.ToLower(name), "-", "_") }

// unknown reports a key that is none of those known. Elsewhere says where other keys belong.
func (m *mistakes) unknown(f field, known []string, elsewhere map[string]string) {
	meant, near := spell.Closest(f.key, known)
	switch {
	case elsewhere[f.key] != "":
		m.add(f.line, "%s does not go here: %s", f.key, elsewhere[f.key])
	case near:
		m.add(f.line, "there is no key %q: did you mean %s?", f.key, meant)
	default:
		m.add(f.line, "there is no key %q: the keys here are %s", f.key, strings.Join(slices.Sorted(slices.Values(known)), ", "))
	}
}
