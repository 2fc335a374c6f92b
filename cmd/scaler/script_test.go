package main

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"scaler/internal/testrig"
)

func TestMain(m *testing.M) {
	testrig.Main(m, map[string]func(){"scaler": main, "hog": hog, "nats-server": natsServer})
}

// hog MEGABYTES SECONDS holds that much memory for that long.
func hog() {
	megabytes, _ := strconv.Atoi(os.Args[1])
	seconds, _ := strconv.Atoi(os.Args[2])
	held := bytes.Repeat([]byte{1}, megabytes<<20)
	time.Sleep(time.Duration(seconds) * time.Second)
	runtime.KeepAlive(held)
}

// TestScripts runs what users type. Tasks run on local pilots that pretend to have four cores.
func TestScripts(t *testing.T) {
	t.Parallel()
	testscript.Run(t, testscript.Params{
		Dir: "testdata/script",
		Setup: func(env *testscript.Env) error {
			env.Vars = append(env.Vars, "HOME="+env.WorkDir, "SCALER_SCHEDULER=local", "SCALER_NODE_CPUS=4")
			user := testrig.User{T: t, Home: env.WorkDir, Env: env.Vars}
			env.Defer(user.LeaveNothing)
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits, "await": await},
	})
}

// exits STATUS COMMAND... runs a command that must have that exit status.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	err := ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || strconv.Itoa(exit.ExitCode()) != args[0] {
		ts.Fatalf("want exit status %s, got %v", args[0], err)
	}
}

// await PATTERN COMMAND... repeats a command until its stdout matches.
func await(ts *testscript.TestScript, _ bool, args []string) {
	pattern := regexp.MustCompile("(?m)" + args[0])
	testrig.Eventually(scriptT{ts: ts}, func() error {
		_ = ts.Exec(args[1], args[2:]...) // it may fail until then
		return testrig.Unless(pattern.MatchString(ts.ReadFile("stdout")), "no match for %s", pattern)
	})
}

// scriptT fails a script in place of a test.
type scriptT struct {
	testing.TB
	ts *testscript.TestScript
}

func (scriptT) Helper()                             {}
func (s scriptT) Fatalf(format string, args ...any) { s.ts.Fatalf(format, args...) }

// local returns a user whose pilots are processes that pretend to have two cores.
func local(t *testing.T, env ...string) *testrig.User {
	t.Parallel()
	return testrig.NewUser(t, append([]string{"SCALER_SCHEDULER=local", "SCALER_NODE_CPUS=2"}, env...)...)
}

// gated is a script that notes its start, and ends once the file "go" exists.
const gated = `echo {i} >> started; until [ -e go ]; do sleep 0.1; done; echo {i} >> ended; echo result {i}`

// expectEachOnce checks that a file has the numbers from 1 to n, each on one line.
func expectEachOnce(u *testrig.User, file string, n int) {
	u.T.Helper()
	seen := map[string]int{}
	for _, line := range u.Lines(file) {
		seen[line]++
	}
	for i := 1; i <= n; i++ {
		if times := seen[strconv.Itoa(i)]; times != 1 || len(seen) != n {
			u.T.Fatalf("%s has task %d %d times, and %d tasks of %d", file, i, times, len(seen), n)
		}
	}
}

// filesIn lists the regular files under a directory.
func filesIn(t *testing.T, dir string) (paths []string) {
	testrig.Must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			paths = append(paths, path)
		}
		return err
	}))
	return paths
}

func array(n int) string { return fmt.Sprintf("--array=1-%d", n) }
