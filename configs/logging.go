package configs

import (
	"fmt"
	"io"
	"strings"

	"github.com/hashicorp/go-hclog"
)

// Logging is how a server or a pilot logs.
type Logging struct {
	Level hclog.Level
	JSON  bool
}

var logSettings = []setting[Logging]{
	{flag: "log-level", fallback: "info", usage: "how much a server or pilot logs: `debug|info|warn|error`", set: func(l *Logging, text string) error {
		if l.Level = hclog.LevelFromString(text); l.Level == hclog.NoLevel {
			return fmt.Errorf("%q is not one of debug, info, warn and error", text)
		}
		return nil
	}},
	{flag: "log-format", fallback: "text", usage: "how a server writes its log: `text|json`", set: func(l *Logging, text string) error {
		if l.JSON = strings.EqualFold(text, "json"); !l.JSON && !strings.EqualFold(text, "text") {
			return fmt.Errorf("%q is neither text nor json", text)
		}
		return nil
	}},
}

// Flags passes it on to another process.
func (l Logging) Flags() []string {
	return []string{"--log-level=" + l.Level.String(), "--log-format=" + map[bool]string{false: "text", true: "json"}[l.JSON]}
}

// Logger returns a logger that writes to output.
func (l Logging) Logger(output io.Writer) hclog.Logger {
	return hclog.New(&hclog.LoggerOptions{Level: l.Level, JSONFormat: l.JSON, Output: output})
}
