// Package faults has only a test: a sweep on real processes under a seeded storm of faults, checked
// by what the tasks themselves wrote down. Its long form is
//
//	go test ./internal/faults -timeout 1h -v -faults 200 -tasks 100000 -seed 2
package faults
