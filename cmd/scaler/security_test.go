package main

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	natsserver "github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"scaler/internal/statedir"
	"scaler/internal/testrig"
	"scaler/queue/wire"
)

func accessOf(u *testrig.User) (access wire.Access) {
	_, err := statedir.ReadJSON(u.StateDir()+"/access.json", &access)
	testrig.Must(u.T, err)
	return access
}

func TestPlainTCPIsRefusedEvenWithTheToken(t *testing.T) {
	u := local(t)
	u.OK("up")
	access := accessOf(u)
	conn, err := net.Dial("tcp", access.Addresses[0])
	testrig.Must(t, err)
	defer func() { _ = conn.Close() }()
	_, err = fmt.Fprintf(conn, "CONNECT {\"user\":%q,\"pass\":%q}\r\nPING\r\n", wire.User, access.Token)
	testrig.Must(t, errors.Join(err, conn.SetDeadline(time.Now().Add(testrig.Patience))))
	if said, err := io.ReadAll(conn); errors.Is(err, os.ErrDeadlineExceeded) || bytes.Contains(said, []byte("PONG")) || !strings.HasPrefix(access.Addresses[0], "127.0.0.1:") {
		t.Errorf("%s answered %q, %v", access.Addresses, said, err)
	}
}

func TestAnotherUnixUserIsRefused(t *testing.T) {
	testrig.NeedRoot(t)
	home, err := os.MkdirTemp("", "shared")
	testrig.Must(t, errors.Join(err, os.Chmod(home, 0o755)))
	t.Cleanup(func() { testrig.Must(t, os.RemoveAll(home)) })
	u := local(t, "SCALER_DIR="+home+"/state")
	u.OK("run", "--name=private", "echo", "mine")
	u.OK("up")
	u.Spawn("sh", "-c", `install -m 755 "$(command -v scaler)" `+home).Expect(0)
	for _, command := range []string{"status", "logs private", "submit true", "pilot", "down", "up --take-over"} {
		got := u.Spawn("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "sh", "-c", "cd / && "+home+"/scaler "+command).Expect(2)
		if got.Stdout != "" || !strings.Contains(got.Stderr, "belongs to another user") {
			t.Errorf("%s: %+v", command, got)
		}
	}
}

// listener is a NATS server that lets anyone in, and notes that they came.
type listener struct{ heard atomic.Bool }

func (l *listener) Check(natsserver.ClientAuthentication) bool { l.heard.Store(true); return true }

func TestNobodyGivesTheTokenToAnImpostor(t *testing.T) {
	u := local(t)
	u.OK("up")
	forged, err := statedir.Dir(t.TempDir()).Identity()
	certificate, pairErr := tls.X509KeyPair([]byte(forged.Certificate), []byte(forged.Key))
	testrig.Must(t, errors.Join(err, pairErr))
	for want, config := range map[string]*tls.Config{"certificate": {Certificates: []tls.Certificate{certificate}}, "secure connection": nil} {
		var spy listener
		impostor, err := natsserver.NewServer(&natsserver.Options{Host: "127.0.0.1", Port: -1, NoSigs: true, TLSConfig: config, CustomClientAuthentication: &spy})
		testrig.Must(t, err)
		impostor.Start()
		defer impostor.Shutdown()
		impostor.ReadyForConnections(testrig.Patience)
		access := accessOf(u)
		access.Addresses = []string{impostor.Addr().String()}
		testrig.Must(t, statedir.WriteJSON(u.Home+"/misled.json", access))
		if _, err := wire.Dial(t.Context(), u.Home+"/misled.json", "pilot"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v", err)
		}
		if u.Start("pilot", "--access=misled.json", "--time=2s").Wait(); spy.heard.Load() {
			t.Error("the pilot logged in")
		}
	}
}

func TestNamesAndValuesStayText(t *testing.T) {
	cluster, u := onFake(t)
	const nasty = "a b'\"$(touch pwned);`touch pwned`%j"
	u.Env = append(u.Env, "SCALER_DIR="+filepath.Join(u.Home, nasty))
	u.Write("rows.jsonl", `{"v":"=cmd|' /C calc'!A0"}`+"\n"+`{"v":"\u001b]0;owned\u0007\u009b2J"}`+"\n"+`{"v":"@SUM(1)"}`+"\n"+`{"v":"-2+3"}`)
	failed := u.Start("run", "--jsonl=rows.jsonl", "--shell", "printf '\x1b[2J%s' {v} >&2; false").Expect(1, "4 failed").Stderr
	_, summary, _ := strings.Cut(failed, "4 failed")
	for _, shown := range []string{summary, u.OK("status"), u.OK("tasks", "1"), u.OK("why", "1"), u.OK("tasks", "1", "--json")} {
		if strings.ContainsAny(shown, "\x1b\a") {
			t.Errorf("this would steer a terminal: %q", shown)
		}
	}
	table, err := csv.NewReader(strings.NewReader(u.OK("tasks", "1", "--csv"))).ReadAll()
	testrig.Must(t, err)
	for _, cell := range slices.Concat(table...) {
		if strings.IndexAny(cell, "=+-@") == 0 {
			t.Errorf("a spreadsheet would evaluate %q", cell)
		}
	}
	for _, name := range []string{"a.>", "*", "a b", "a\nPUB x 0", "../x", "$JS.API"} {
		u.Start("submit", "--name="+name, "true").Expect(2, "cannot name a sweep")
		u.Start("cancel", name).Expect(2, "there is no sweep")
	}
	for _, flag := range []string{"--account=a\n#SBATCH --wrap=x", "--partition=small; touch pwned"} {
		u.Start("up", "--reconfigure", flag).Expect(2)
	}
	if _, err := os.Stat(u.Home + "/pwned"); err == nil || len(cluster.State().Jobs) == 0 {
		t.Error("a value was run as a command, or no job was")
	}
}

func TestOnlyTheOwnerCanConnect(t *testing.T) {
	cluster, u := onFake(t)
	u.OK("up")
	environment := u.OK("run", "env")
	access := accessOf(u)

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
