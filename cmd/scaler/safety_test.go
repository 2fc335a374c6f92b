package main

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"scaler/internal/statedir"
	"scaler/internal/testrig"
	"scaler/queue/wire"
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

func TestOnlyTheOwnerCanConnect(t *testing.T) {
	cluster, u := onFake(t)
	u.OK("up")
	environment := u.OK("run", "env")
	var access wire.Access
	_, err := statedir.ReadJSON(u.StateDir()+"/access.json", &access)
	testrig.Must(t, err)

	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(access.Certificate))
	secure := nats.Secure(&tls.Config{RootCAs: roots, ServerName: wire.ServerName})
	for token, want := range map[string]error{"": nats.ErrAuthorization, "wrong": nats.ErrAuthorization, access.Token: nil} {
		conn, err := nats.Connect(access.Addresses[0], secure, nats.UserInfo(wire.User, token))
		if !errors.Is(err, want) || (err == nil && !conn.TLSRequired()) {
			t.Errorf("with token %q: %v", token, err)
		}
		conn.Close()
	}

	job := cluster.State().Jobs[0]
	visible := slices.Concat(u.Processes(), job.Args, job.Inherited, u.Lines(".scaler/server.log"), []string{job.Script, environment})
	if strings.Contains(strings.Join(visible, "\n"), access.Token) {
		t.Error("the token is in a command line, job script, log or environment")
	}
	for path, want := range map[string]os.FileMode{"": 0o700, "/access.json": 0o600, "/identity.json": 0o600} {
		if info, err := os.Stat(u.StateDir() + path); err != nil || info.Mode().Perm() != want {
			t.Errorf("%s: %v, %v", path, info, err)
		}
	}
}

func TestTheEnvironmentIsNeverShownAndGoesWithItsSweep(t *testing.T) {
	const secret = "hunter2-0f9a8b7c"
	u := local(t, "API_KEY="+secret)
	u.OK("up")
	u.OK("run", "--shell", `test -n "$API_KEY"`)
	u.OK("run", "--name=later", "true")
	if strings.Contains(u.OK("status", "--json")+u.OK("tasks", "1", "--json"), secret) {
		t.Error("it is shown")
	}
	u.OK("rm", "1", "later")
	u.OK("down")
	for _, path := range filesIn(t, u.StateDir()) {
		if content, _ := os.ReadFile(path); bytes.Contains(content, []byte(secret)) {
			t.Errorf("it is still in %s", path)
		}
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
