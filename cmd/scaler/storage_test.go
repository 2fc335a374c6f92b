package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"scaler/internal/testrig"
	"scaler/queue/ledger"
	"scaler/queue/wire"
)

// onSmallDisk returns a user whose state directory is on a filesystem of that size.
func onSmallDisk(t *testing.T, size string) *testrig.User {
	testrig.NeedRoot(t)
	disk := t.TempDir()
	testrig.Must(t, syscall.Mount("tmpfs", disk, "tmpfs", 0, "size="+size))
	t.Cleanup(func() { testrig.Must(t, syscall.Unmount(disk, syscall.MNT_DETACH)) })
	return local(t, "SCALER_DIR="+disk+"/state", "DISK="+disk)
}

const fillDisk = `until [ -s "$SCALER_DIR/reserve" ]; do sleep 0.1; done; sleep 0.5; cat /dev/zero > "$DISK/filler"; true`

func TestAFullDiskRefusesWorkAndRecoversByItself(t *testing.T) {
	u := onSmallDisk(t, "64m")
	u.OK("up", "--max-nodes=1")
	u.OK("submit", array(20), "--shell", gated+"; seq 20000")
	u.AwaitLines("started", 2)
	u.Spawn("sh", "-c", fillDisk).Expect(0)
	wait := u.Start("wait", "1")
	u.Write("go", "")
	testrig.Eventually(t, func() error {
		text := u.OK("status")
		return testrig.Unless(strings.Contains(text, "is full"), "the status is %s", text)
	})
	u.Start("submit", "true").Expect(2, "disk or quota", "scaler rm")
	u.Spawn("sh", "-c", `rm "$DISK/filler"`).Expect(0)
	wait.Expect(0, "20 done")
	expectEachOnce(u, "started", 20)
	if lines := strings.Count(u.OK("logs", "1"), "\n"); lines != 20*20001 {
		t.Errorf("%d lines were kept", lines)
	}
}

func TestOnAFullDiskRmMakesRoomAndDownCancelsJobs(t *testing.T) {
	for _, remedy := range []string{"rm", "down"} {
		t.Run(remedy, func(t *testing.T) {
			u := onSmallDisk(t, "100m")
			u.OK("up")
			u.OK("submit", "--name=large", "head", "-c", "50000000", "/dev/urandom")
			u.OK("wait", "large")
			u.OK("submit", array(2), "--shell", gated+"; seq 20000")
			u.AwaitLines("started", 2)
			u.Spawn("sh", "-c", fillDisk).Expect(0)
			u.Start("submit", "--env=PAD="+strings.Repeat("x", 20_000), "true").Expect(2, "disk or quota")
			if remedy == "down" {
				u.Start("down").Expect(0, "none of its jobs is left")
				return
			}
			u.OK("rm", "large")
			u.Write("go", "")
			u.Start("wait", "2").Expect(0, "2 done")
			u.OK("run", "true")
		})
	}
}

// streamFile is a file of one of JetStream's streams.
func streamFile(u *testrig.User, stream, name string) string {
	return filepath.Join(u.StateDir(), "store/jetstream/$G/streams", stream, name)
}

// rewrite changes the content of a file.
func rewrite(t *testing.T, path string, change func([]byte) []byte) {
	content, err := os.ReadFile(path)
	testrig.Must(t, errors.Join(err, os.WriteFile(path, change(content), 0o600)))
}

func TestDamageIsNamedAndRepaired(t *testing.T) {
	block := func(stream string, change func([]byte) []byte) func(*testrig.User) {
		return func(u *testrig.User) { rewrite(u.T.(*testing.T), streamFile(u, stream, "msgs/1.blk"), change) }
	}
	flip := func(text string) func([]byte) []byte {
		return func(data []byte) []byte { data[bytes.LastIndex(data, []byte(text))] ^= 1; return data }
	}
	gone := func(stream string) func(*testrig.User) {
		return func(u *testrig.User) { testrig.Must(u.T, os.RemoveAll(streamFile(u, stream, ""))) }
	}
	for name, c := range map[string]struct {
		harm func(*testrig.User)
		// named is in the error of the next start, and lost in what the repair says.
		named, lost string
	}{
		"a torn tail":      {block("LEDGER", func(data []byte) []byte { return data[:len(data)-1000] }), "LEDGER ends at message", `The outcomes of the last \d+ attempts?\.`},
		"zeros near it":    {block("LEDGER", func(data []byte) []byte { clear(data[len(data)-3000 : len(data)-500]); return data }), "LEDGER", `Ledger messages \d+ to \d+, written between`},
		"a flipped record": {block("LEDGER", flip("second")), "LEDGER", `The submission of sweep 2`},
		"flipped output":   {block("DATA", flip("result 30")), "DATA", `Of sweep second, the result or output of tasks? [\d,-]*30\.`},
		"no DATA":          {gone("DATA"), "stream DATA, which had reached", `Of sweep first, its command and environment`},
		"no LEDGER":        {gone("LEDGER"), "stream LEDGER, which had reached", `The submission of sweep 1, 2\.`},
	} {
		t.Run(name, func(t *testing.T) {
			u := local(t)
			u.OK("up", "--max-nodes=1")
			submit := func(name string) []string {
				return []string{"run", "--name=" + name, "--keep-order", "--max-running=1", "--reruns=0", array(30), "echo", "result", "{i}"}
			}
			want := u.OK(submit("first")...)
			u.OK(submit("second")...)
			signal(t, u.Status().Server.PID, syscall.SIGKILL)
			c.harm(u)
			u.Start("status").Expect(2, "is damaged", c.named, "scaler repair")
			preview := u.Start("repair", "--dry-run").Expect(2, "nothing was changed").Stdout
			u.Start("up").Expect(2, "is damaged")
			if said := u.OK("repair"); !regexp.MustCompile(c.lost).MatchString(said) || !regexp.MustCompile(c.lost).MatchString(preview) {
				t.Errorf("the repair said:\n%s", said)
			}
			if said := u.OK("repair"); said != "Nothing is damaged.\n" {
				t.Errorf("a second repair said:\n%s", said)
			}
			for _, name := range []string{"first", "second"} {
				if again := u.Run(submit(name)...); strings.Contains(again.Stderr, "lost its command") {
					u.OK("rm", name)
				}
				if got := u.OK(submit(name)...); got != want {
					t.Errorf("sweep %s has the output %q", name, got)
				}
			}
		})
	}
}

func TestAStreamThatLostOnlyItsDescriptionComesBack(t *testing.T) {
	u := local(t)
	want := u.OK("run", "echo", "kept")
	u.OK("down")
	testrig.Must(t, os.Truncate(streamFile(u, "LEDGER", "meta.inf"), 0))
	if got := u.OK("logs", "1"); got != want {
		t.Errorf("the output is %q", got)
	}
}

func TestEitherCopyOfASnapshotWillDo(t *testing.T) {
	u := local(t)
	u.OK("run", array(2000), "true")
	want := u.OK("run", "--name=kept", "--keep-order", array(50), "echo", "{i}")
	u.OK("rm", "1")
	u.OK("down")
	for _, stream := range []string{"SNAPSHOT1", "SNAPSHOT2"} {
		testrig.Must(t, os.Rename(streamFile(u, stream, ""), u.Home+"/aside"))
		if got := u.OK("logs", "kept"); got != want {
			t.Errorf("without %s the output is %q", stream, got)
		}
		u.OK("down")
		testrig.Must(t, os.Rename(u.Home+"/aside", streamFile(u, stream, "")))
	}
}

func TestRemovedSweepsLeaveNothingBehindAnOldOne(t *testing.T) {
	u := local(t)
	u.OK("up")
	want := u.OK("run", "--name=old", "--keep-order", array(20), "echo", "{i}")
	var sizes []int64
	for range 4 {
		u.OK("run", "--name=round", array(1500), "echo", "{i}")
		u.OK("rm", "round")
		u.OK("down")
		u.OK("up")
		sizes = append(sizes, u.Status().Disk.Used)
	}
	if got := u.OK("logs", "old"); got != want || sizes[3]-sizes[0] > 20_000 { // a round writes 100,000 bytes, and logs grow a little
		t.Errorf("the sizes are %v, and the old output is %q", sizes, got)
	}
}

func TestAnotherVersionIsRefused(t *testing.T) {
	u := local(t)
	u.OK("up")
	access, identity := u.StateDir()+"/access.json", u.StateDir()+"/identity.json"
	swap := func(from, to string) func([]byte) []byte {
		return func(text []byte) []byte { return bytes.Replace(text, []byte(from), []byte(to), 1) }
	}
	protocol, format := fmt.Sprint(`"protocol": `, wire.Protocol), fmt.Sprint(`"format": `, ledger.Format)
	rewrite(t, access, swap(protocol, `"protocol": 99`))
	for _, command := range []string{"pilot", "status"} {
		u.Start(command).Expect(2, fmt.Sprint("speaks protocol 99 and this program speaks ", wire.Protocol))
	}
	rewrite(t, access, swap(`"protocol": 99`, protocol))
	u.OK("down")
	rewrite(t, identity, swap(format, `"format": 99`))
	u.Start("status").Expect(2, "is in format 99", "use the version that wrote it")
	rewrite(t, identity, swap(`"format": 99`, format))
}

func TestASubmissionIsWholeOrNothing(t *testing.T) {
	u := local(t)
	u.OK("up", "--max-nodes=0")
	u.Spawn("sh", "-c", `(echo a,b; seq -f '%.0f,a value that takes up some room' 1000000) > good.csv; sed '900000s/$/,extra/' good.csv > bad.csv`).Expect(0)
	u.Start("submit", "--csv=bad.csv", "echo", "{a}").Expect(2, "line 900000")
	submit := u.Start("submit", "--csv=good.csv", "echo", "{a}")
	testrig.Eventually(t, func() error {
		_, err := os.Stat(streamFile(u, "DATA", "msgs/2.blk"))
		return err
	})
	submit.Signal(syscall.SIGKILL)
	submit.Wait()
	if queued := u.Status().Tasks.Queued; queued != 0 && queued != 1_000_000 {
		t.Errorf("%d tasks were submitted", queued)
	}
}
