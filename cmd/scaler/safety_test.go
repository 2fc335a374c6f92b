package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"scaler/internal/testrig"
)

func TestValuesReachTheTaskUnchanged(t *testing.T) {
	u := local(t)
	values := []string{
		"two  words", " padded ", `it's "quoted"`, "line\nbreak\n", "$(touch pwned)", "`touch pwned`", "; touch pwned", "$HOME", "-n", "--help",
		"*", `back\slash\`, "{i}", "", "żółć\t日本", "'; touch pwned; '", `"; touch pwned; "`,
	}
	var rows, want strings.Builder
	for _, value := range values {
		testrig.Must(t, json.NewEncoder(&rows).Encode(map[string]string{"v": value}))
		fmt.Fprintf(&want, "[<%s>]", value)
	}
	u.Write("rows.jsonl", rows.String())
	for _, command := range [][]string{
		{"printf", "[%s]", "<{v}>"},
		{"--shell", `printf '[%s]' \<{v}\> | cat`},
		{"--shell", `printf '[%s]' "<{v}>"`},
		{"--shell", `printf '[%s]' '<{v}>'`},
		{"--shell", `printf '[%s]' "$(printf %s \<{v}\>)"`},
		{"--shell", `printf '[%s]' "<$SCALER_PARAM_V>"`},
		{"bash", "-euc", `printf '[%s]' $'<{v}>'`},
		{"env", "sh", "-c", "printf '[%s]' \"$(cat <<END\n<{v}>\nEND\n)\""},
	} {
		if got := u.OK(append([]string{"run", "--keep-order", "--jsonl=rows.jsonl"}, command...)...); got != want.String() {
			t.Errorf("%q printed\n%q, not\n%q", command, got, want.String())
		}
	}
	if _, err := os.Stat(u.Home + "/pwned"); err == nil {
		t.Error("a value was run as a command")
	}
}

func TestNoDescendantOutlivesItsTask(t *testing.T) {
	u := local(t)
	u.OK("up")
	u.OK("run", "--shell", `sleep 601 & setsid sh -c 'sleep 602 & sleep 603' & (nohup setsid sleep 604 >/dev/null 2>&1 &); sleep 0.3`)
	if left := strings.Join(u.Processes(), "\n"); strings.Contains(left, "sleep") {
		t.Errorf("these are left:\n%s", left)
	}
}

func TestLargeOutputIsKeptWholeInFewFiles(t *testing.T) {
	u := local(t)
	want := u.Spawn("sh", "-c", "seq 6000000 | sha256sum").Expect(0).Stdout
	for _, script := range []string{"scaler run seq 6000000", "scaler logs 1"} {
		if got := u.Spawn("sh", "-c", script+" | sha256sum").Expect(0).Stdout; got != want {
			t.Errorf("%s printed something else", script)
		}
	}
	u.OK("run", array(2000), "echo", "{i}")
	if files := filesIn(t, u.StateDir()); len(files) > 40 {
		t.Errorf("the state directory has %d files", len(files))
	}
}
