package input

import (
	"fmt"
	"io"
	"os"
)

// File reads a file, or stdin for "-", and names it in any error.
func File[T any](path string, read func(io.Reader) (T, error)) (value T, err error) {
	file := os.Stdin
	if path != "-" {
		if file, err = os.Open(path); err != nil {
			return value, err
		}
		defer file.Close()
	}
	if value, err = read(file); err != nil {
		err = fmt.Errorf("%s: %w", file.Name(), err)
	}
	return value, err
}
