package cli

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"

	"golang.org/x/term"
)

// console is stdout and stderr. It keeps the two in order, and a progress bar below both.
type console struct {
	stdout *bufio.Writer
	stderr *os.File
	// terminal says that stderr is one, and shared that stdout is too.
	terminal, shared bool
	barShown         bool
	midLine          bool // the terminal's last line is unfinished output
}

func newConsole(stdout, stderr *os.File) *console {
	return &console{
		stdout: bufio.NewWriterSize(stdout, 64<<10), stderr: stderr,
		terminal: term.IsTerminal(int(stderr.Fd())), shared: term.IsTerminal(int(stdout.Fd())),
	}
}

// Write writes to stdout.
func (c *console) Write(data []byte) (int, error) {
	if c.shared && len(data) > 0 {
		c.hideBar()
		c.midLine = data[len(data)-1] != '\n'
	}
	return c.stdout.Write(data)
}

// printf writes to stdout. The buffer keeps any error for flush.
func (c *console) printf(format string, args ...any) { _, _ = fmt.Fprintf(c, format, args...) }

func (c *console) flush() error { return c.stdout.Flush() }

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(data []byte) (int, error) { return f(data) }

// errors is stderr, for what tasks wrote to theirs.
func (c *console) errors() io.Writer {
	return writerFunc(func(data []byte) (int, error) {
		c.hideBar()
		if err := c.flush(); err != nil {
			return 0, err
		}
		c.midLine = len(data) > 0 && data[len(data)-1] != '\n'
		return c.stderr.Write(data)
	})
}

// tell writes a message on a line of its own. If stderr fails, there is nowhere to say so.
func (c *console) tell(format string, args ...any) {
	c.startLine()
	for line := range strings.SplitSeq(strings.TrimRight(fmt.Sprintf(format, args...), "\n"), "\n") {
		_, _ = fmt.Fprintln(c.stderr, printable(line))
	}
}

func (c *console) startLine() {
	c.hideBar()
	_ = c.flush() // the buffer keeps its error for the last flush
	if c.midLine {
		_, _ = c.stderr.WriteString("\n")
		c.midLine = false
	}
}

// showBar draws a line that the next one replaces.
func (c *console) showBar(render func(width int) string) {
	width, _, err := term.GetSize(int(c.stderr.Fd()))
	if err != nil || width < 2 {
		width = 80
	}
	c.barShown = false // it is drawn over, which does not flicker
	c.startLine()
	_, _ = fmt.Fprintf(c.stderr, "\r%.*s\x1b[K", width-1, render(width-1))
	c.barShown = true
}

func (c *console) hideBar() {
	if c.barShown {
		_, _ = c.stderr.WriteString("\r\x1b[K")
		c.barShown = false
	}
}

// printable keeps text that came from a task, a file or a scheduler from steering the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}

// shorten returns printable text of at most n characters.
func shorten(text string, n int) string {
	if runes := []rune(printable(text)); len(runes) > n {
		return string(runes[:n-3]) + "..."
	}
	return printable(text)
}
