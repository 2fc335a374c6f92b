package input

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/runes"
	"golang.org/x/text/transform"
)

// rawEncoding passes bytes as they are, as a list of file names may need.
const rawEncoding = "raw"

// File reads a file, or stdin for "-", and names it in any error. It is UTF-8, unless it starts with
// a byte order mark or another encoding is named.
func File[T any](path, encodingName string, read func(io.Reader) (T, error)) (value T, err error) {
	file := os.Stdin
	if path != "-" {
		if file, err = os.Open(path); err != nil {
			return value, err
		}
		defer file.Close()
	}
	if value, err = decoded(file, encodingName, read); err != nil {
		err = fmt.Errorf("%s: %w", file.Name(), err)
	}
	return value, err
}

func decoded[T any](r io.Reader, encodingName string, read func(io.Reader) (T, error)) (value T, err error) {
	var decoder transform.Transformer
	switch name := strings.ToLower(encodingName); name {
	case rawEncoding:
		return read(r)
	case "", "utf-8", "utf8":
		decoder = encoding.UTF8Validator
	default:
		named, err := htmlindex.Get(strings.ReplaceAll(name, "latin-", "latin"))
		if err != nil {
			return value, fmt.Errorf("--encoding %q is not known: give a name such as windows-1252, macintosh, shift_jis, gbk or utf-16le, or raw", encodingName)
		}
		decoder = named.NewDecoder()
	}
	text := &lineCounter{Reader: transform.NewReader(r, unicode.BOMOverride(decoder))}
	read = withUnixLines(read)
	if value, err = read(text); err != nil && errors.Is(text.err, encoding.ErrInvalidUTF8) { // which cut a line short
		err = fmt.Errorf("line %d is not UTF-8: name the file's encoding, as in --encoding windows-1252, or pass its bytes as they are with --encoding raw", text.lines+1)
	}
	return value, err
}

// withUnixLines has a file whose lines end in a carriage return alone, as Excel's "CSV (Macintosh)" does, read like any other.
func withUnixLines[T any](read func(io.Reader) (T, error)) func(io.Reader) (T, error) {
	return func(r io.Reader) (value T, err error) {
		buffered := bufio.NewReaderSize(r, maxLineBytes)
		start, err := buffered.Peek(maxLineBytes)
		if err != nil && !errors.Is(err, io.EOF) {
			return value, err
		} else if bytes.Contains(start, []byte("\n")) {
			return read(buffered)
		}
		return read(transform.NewReader(buffered, runes.Map(func(r rune) rune {
			if r == '\r' {
				return '\n'
			}
			return r
		})))
	}
}

// lineCounter notes how far a reader got, and why no further.
type lineCounter struct {
	io.Reader
	lines int
	err   error
}

func (c *lineCounter) Read(buffer []byte) (n int, _ error) {
	n, c.err = c.Reader.Read(buffer)
	c.lines += bytes.Count(buffer[:n], []byte("\n"))
	return n, c.err
}
