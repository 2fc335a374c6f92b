// Package testrig is what tests of real processes share: a private SLURM, replies recorded from real
// schedulers, and a user who runs the scaler command.
package testrig

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"scaler/internal/testrig/fake"
)

const (
	// Patience is how long a test waits for something that should take a second or two.
	Patience = 90 * time.Second
	// isolated is set in a test process that has a network of its own.
	isolated = "TESTRIG_ISOLATED"
	// noSkips turns a skipped test into a failed one.
	noSkips = "TESTRIG_NO_SKIPS"
)

// Main runs a package's tests with the commands on PATH. Where it may, it gives them mounts of their
// own, and a network that has only loopback.
func Main(m *testing.M, commands map[string]func()) {
	fake.RunIfCalled()
	testscript.Main(isolating{m}, commands)
}

// OnLoopback goes before a command, to set up its new network namespace. With 127.0.0.1 as the only address, SLURM could resolve nothing.
var OnLoopback = []string{"sh", "-c", `ip link set lo up && ip addr add 127.0.0.2/8 dev lo && exec "$@"`, "sh"}

type isolating struct{ *testing.M }

func (m isolating) Run() int {
	if os.Getenv(isolated) != "" || exec.Command("unshare", "--net", "--mount", "ip", "link", "set", "lo", "up").Run() != nil {
		return m.M.Run()
	}
	cmd := exec.Command("unshare", slices.Concat([]string{"--net", "--mount"}, OnLoopback, os.Args)...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), isolated+"=1"), os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Run(); err != nil {
		if _, exited := errors.AsType[*exec.ExitError](err); !exited {
			fmt.Fprintln(os.Stderr, err)
		}
		return 1
	}
	return 0
}

// Lacks skips a test for want of something, unless skipping is forbidden.
func Lacks(t testing.TB, what string) {
	t.Helper()
	if os.Getenv(noSkips) != "" {
		t.Fatalf("needs %s, and %s is set", what, noSkips)
	}
	t.Skipf("needs %s", what)
}

// NeedRoot skips a test that cannot make namespaces and mounts.
func NeedRoot(t testing.TB) {
	t.Helper()
	if os.Getenv(isolated) == "" {
		Lacks(t, "root, to make namespaces")
	}
}

// Eventually waits until check has no complaint.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	for began := time.Now(); ; time.Sleep(min(10*time.Millisecond+time.Since(began)/10, 250*time.Millisecond)) {
		err := check()
		if err == nil {
			return
		} else if time.Since(began) > Patience {
			t.Fatalf("after %s: %v", Patience, err)
		}
	}
}

// Unless is a complaint for Eventually, made unless ok holds.
func Unless(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}

// Must fails the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
