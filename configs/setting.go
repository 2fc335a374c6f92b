package configs

import (
	"fmt"
	"maps"
	"slices"
)

type setting[T any] struct {
	flag, key, fallback, usage string
	set                        func(*T, string) error
}

// read sets a value from a file.
func (s setting[T]) read(into *T, f field, m *mistakes) {
	if text, ok := m.scalar(f); ok {
		if err := s.set(into, text); err != nil {
			m.add(f.line, "%s: %v", f.key, err)
		}
	}
}

// readBlock reads a table whose keys are settings, or compound ones with readers of their own.
func readBlock[T any](table []setting[T], into *T, block field, m *mistakes, compound map[string]func(field), elsewhere map[string]string) {
	for _, f := range m.table(block, asKey) {
		if i := slices.IndexFunc(table, func(s setting[T]) bool { return s.key == f.key }); i >= 0 {
			table[i].read(into, f, m)
		} else if read := compound[f.key]; read != nil {
			read(f)
		} else {
			m.unknown(f, keysOf(table, compound), elsewhere)
		}
	}
}

func keysOf[T any](table []setting[T], compound map[string]func(field)) (keys []string) {
	for _, s := range table {
		keys = append(keys, s.key)
	}
	return append(keys, slices.Sorted(maps.Keys(compound))...)
}

// lay applies those of the given settings that are in the table.
func lay[T any](table []setting[T], given Given, onto *T) error {
	for _, s := range table {
		if text, isGiven := given[s.flag]; isGiven {
			if err := s.set(onto, text); err != nil {
				return fmt.Errorf("--%s (or %s): %w", s.flag, variable(s.flag), err)
			}
		}
	}
	return nil
}
