package adapters

import (
	"fmt"
	"os"
	"strings"

	"scaler/internal/shell"
)

// EnvironFD is where a job with a Setup can read its environment as it was before, in entries that end with NUL.
const EnvironFD = 9

// Command returns the command line of a request's process. Setup gets a login shell, which is
// where sites define `module`, and the first line that fails ends the job.
func Command(request Request) []string {
	if len(request.Setup) == 0 {
		return request.Argv
	}
	var script strings.Builder
	fmt.Fprintf(&script, "exec %d< <(env -0)\n", EnvironFD)
	for _, line := range request.Setup {
		fmt.Fprintf(&script, "eval %s || { echo \"this line of setup failed with exit code $?:\" %[1]s >&2; exit 1; }\n", shell.Quote(line))
	}
	return []string{"bash", "-lc", script.String() + "exec " + shell.Join(request.Argv)}
}

// Script returns the job script of a request. It writes its own log, as most schedulers deliver theirs
// only at the end. It execs, so that the scheduler's signals reach the process itself: a shell in
// between would die at once and take it along, with no grace.
func Script(request Request) string {
	return "#!/bin/sh\nexec >>" + shell.Quote(request.Log) + " 2>&1\nexec " + shell.Join(Command(request)) + "\n"
}

// ScriptFile is where a script waits for a command that cannot take it on stdin: beside its log.
func ScriptFile(log string) string { return log + ".sh" }

// WriteScript writes a request's ScriptFile.
func WriteScript(request Request) error {
	if err := os.WriteFile(ScriptFile(request.Log), []byte(Script(request)), 0o700); err != nil {
		return fmt.Errorf("%w: %w", ErrRejected, err)
	}
	return nil
}

// IsHere reports whether a node is this host.
func (n Node) IsHere() bool {
	host, _ := os.Hostname() // without one, no node is
	return ShortHost(host) == ShortHost(n.Host)
}
