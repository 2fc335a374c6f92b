package main

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	natsserver "github.com/nats-io/nats-server/v2/server"

	"scaler/internal/testrig"
	"scaler/internal/testrig/fake"
)

func TestEnsureRestartsOnlyAServerThatWasLost(t *testing.T) {
	cluster, u := onFake(t)
	scaler := strings.TrimSpace(u.Spawn("sh", "-c", "command -v scaler").Expect(0).Stdout)
	fromCron := func() string { return u.Spawn("env", "PATH=/nowhere", scaler, "up", "--ensure").Expect(0).Stderr }
	u.Start("up", "--ensure").Expect(2, "no saved settings")
	u.OK("up", "--max-nodes=3")
	if said := fromCron(); said != "" {
		t.Errorf("with a server up it said %q", said)
	}
	signal(t, u.Status().Server.PID, syscall.SIGKILL)
	if said := fromCron(); !strings.Contains(said, "up to 3 nodes") {
		t.Errorf("it said %q", said)
	}
	server := u.Status().Server.PID
	u.Start("run", array(3), "true").Expect(0, "3 done")
	if u.Status().Server.PID != server || len(cluster.State().Jobs) == 0 {
		t.Error("the new server did not stay, or submitted nothing")
	}
	u.OK("down")
	if said := fromCron(); said != "" || u.Status().Server.PID != 0 {
		t.Errorf("after `down` it said %q", said)
	}
}

func TestSlurmASweepOutlivesItsServersJobs(t *testing.T) {
	lab, u := onLab(t)
	u.Start("up", "--in-job", "--server-partition=big", "--server-walltime=8s", "--max-nodes=2").Expect(0, "runs as batch job")
	u.OK("submit", array(4), "--cpus=12", "--shell", gated)
	wait := u.Start("wait", "1")
	u.AwaitLines("started", 4)
	var servers []string
	for len(servers) < 4 {
		server := u.Await(func(s testrig.Status) bool { return s.Server.PID != 0 && !slices.Contains(servers, s.Server.JobID) }).Server
		if servers = append(servers, server.JobID); !strings.HasPrefix(server.Host, "big") {
			t.Fatalf("the server is %+v", server)
		} else if len(servers) == 2 { // with no chance to let go of the directory
			awaitSuccessor(lab)
			lab.Run("scancel", "--full", "--signal=KILL", server.JobID)
		}
	}
	u.Write("go", "")
	wait.Expect(0, "4 done")
	expectEachOnce(u, "started", 4)
	testrig.Eventually(t, func() error { return testrig.Unless(len(lab.Jobs()) == 0, "jobs %v are left", lab.Jobs()) })
	if node := u.OK("run", "sh", "-c", "echo $SCALER_NODE"); !strings.HasPrefix(node, "small") {
		t.Errorf("later work ran on %q", node)
	}
	u.OK("submit", "sleep", "600")
	u.AwaitRunning(1)
	if u.OK("down"); len(lab.Run("squeue", "--noheader", "--states=pending", "--format=%i")) > 0 {
		t.Errorf("jobs %v are left", lab.Jobs())
	}
	testrig.Eventually(t, func() error { return testrig.Unless(len(lab.Jobs()) == 0, "jobs %v are left", lab.Jobs()) })
}

func awaitSuccessor(lab *testrig.Lab) {
	for range 50 {
		if len(lab.Run("squeue", "--noheader", "--partition=big", "--states=pending", "--format=%i")) > 0 {
			return
		}
		time.Sleep(100 * time.Millisecond)
	}
}

// natsServer CONFIG is a NATS server like any other.
func natsServer() {
	options, err := natsserver.ProcessConfigFile(os.Args[1])
	if err != nil {
		panic(err)
	}
	server := natsserver.New(options) //nolint:staticcheck // a mistake in the test may as well panic
	server.ConfigureLogger()
	server.Start()
	server.WaitForShutdown()
}

// natsCluster is three servers that sync every write, and want TLS and a password.
type natsCluster struct {
	admin   *testrig.User
	ports   []int
	running [3]*exec.Cmd
}

func newNATSCluster(t *testing.T) *natsCluster {
	c := &natsCluster{admin: &testrig.User{T: t, Home: t.TempDir()}}
	for range 6 {
		free, err := net.Listen("tcp", "127.0.0.1:0")
		testrig.Must(t, err)
		defer func() { _ = free.Close() }()
		c.ports = append(c.ports, free.Addr().(*net.TCPAddr).Port)
	}
	sample := httptest.NewTLSServer(nil) // for its certificate, which is made out to 127.0.0.1
	defer sample.Close()
	key, err := x509.MarshalPKCS8PrivateKey(sample.TLS.Certificates[0].PrivateKey)
	testrig.Must(t, err)
	c.admin.Write("cert.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: sample.Certificate().Raw})))
	c.admin.Write("key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	for i := range c.running {
		c.admin.Write(fmt.Sprint(i, ".conf"), fmt.Sprintf(`server_name: n%d, listen: "127.0.0.1:%d", max_payload: 32MB
			tls { cert_file: cert.pem, key_file: key.pem, timeout: 10 }
			authorization { user: alice, password: %s, timeout: 10 }
			jetstream { store_dir: store%[1]d, sync_interval: always }
			cluster { name: c, listen: "127.0.0.1:%[4]d", routes: ["nats://127.0.0.1:%d", "nats://127.0.0.1:%d", "nats://127.0.0.1:%d"] }`,
			i, c.ports[i], natsPassword, c.ports[3+i], c.ports[3], c.ports[4], c.ports[5]))
	}
	t.Cleanup(func() {
		for i := range c.running {
			c.kill(i)
		}
	})
	return c
}

func (c *natsCluster) kill(i int) {
	_ = c.running[i].Process.Kill() // it may be dead already
	_ = c.running[i].Wait()
}

const natsPassword = "sesame0f9a8b"

func (c *natsCluster) start(i int) {
	c.running[i] = exec.Command("nats-server", fmt.Sprint(i, ".conf"))
	c.running[i].Dir = c.admin.Home
	testrig.Must(c.admin.T, c.running[i].Start())
	testrig.Eventually(c.admin.T, func() error {
		conn, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", c.ports[i]))
		if err == nil {
			err = conn.Close()
		}
		return err
	})
}

func (c *natsCluster) settings() string {
	var urls []string
	for _, port := range c.ports[:3] {
		urls = append(urls, fmt.Sprintf("tls://alice:%s@127.0.0.1:%d", natsPassword, port))
	}
	return fmt.Sprintf("queue {\n url = %q\n ca = %q\n}\n", strings.Join(urls, ","), c.admin.Home+"/cert.pem")
}

func TestAnExternalClusterAndAStandbySurviveEachLoss(t *testing.T) {
	t.Parallel()
	nats, cluster := newNATSCluster(t), fake.New(t, "slurm")
	for i := range 3 {
		nats.start(i)
	}
	u := testrig.NewUser(t, append(cluster.Env(), "SCALER_NODE_CPUS=2")...)
	u.Write("scaler.hcl", nats.settings())
	u.OK("up", "--max-nodes=2")
	u.OK("submit", array(3000), "--shell", `echo {i} >> started; [ -e go ] || sleep 0.3; echo result {i}`)
	progress := func() testrig.Status {
		before := len(u.Lines("started"))
		return u.Await(func(s testrig.Status) bool { return s.Server.PID != 0 && s.Tasks.Done > before+8 })
	}
	for i := range nats.running {
		progress()
		nats.kill(i)
		progress()
		nats.start(i)
	}
	for _, blow := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
		active, before := progress().Server.PID, len(u.Lines("started"))
		standby := u.Start("up", "--standby").Expect(0, "Standing by").Stderr
		signal(t, active, blow)
		testrig.Eventually(t, func() error { return testrig.Unless(len(u.Lines("started")) > before+20, "nothing takes over") })
		if now := progress().Server.PID; !strings.Contains(standby, fmt.Sprintf("pid %d)", now)) {
			t.Fatalf("the server is %d, and the standby said %s", now, standby)
		}
		if blow == syscall.SIGSTOP {
			signal(t, active, syscall.SIGCONT)
			awaitExit(t, active)
		}
	}
	u.Write("go", "")
	u.Start("wait", "1").Expect(0, "3000 done")
	expectEachOnce(u, "started", 3000)
	state := cluster.State()
	if n := strings.Count(u.OK("logs", "1"), "result"); n != 3000 || state.Peak != 2 {
		t.Errorf("%d outputs were kept, and there were %d jobs at once", n, state.Peak)
	}
	if visible := slices.Concat(u.Processes(), u.Lines(".scaler/server.log"), state.Jobs[0].Inherited, []string{state.Jobs[0].Script}); strings.Contains(strings.Join(visible, ""), natsPassword) {
		t.Error("the password is in a command line, log, environment or job script")
	}
	u.Start("up", "--dir=other").Expect(2, "account of its own")
}
