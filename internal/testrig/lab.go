package testrig

import (
	_ "embed"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

//go:embed slurm-lab
var labScript string

// Lab is a real SLURM cluster on loopback. Its partitions are small (the default: 4 nodes of 24
// cores and 24G), big (2 of 32 cores and 72G) and gpu (1 of 32 cores, 128G and 2 GPUs).
type Lab struct {
	t   testing.TB
	dir string
}

// NeedSlurm skips a test unless SLURM is installed and can be run where it reaches no other machine.
func NeedSlurm(t testing.TB) {
	t.Helper()
	for _, command := range []string{"munged", "slurmctld", "slurmd", "sbatch", "ss"} {
		if _, err := exec.LookPath(command); err != nil {
			Lacks(t, "SLURM (Debian: slurmctld slurmd slurm-client munge iproute2)")
		}
	}
	NeedRoot(t)
}

// NewLab starts a cluster that lasts as long as the test.
func NewLab(t testing.TB) *Lab {
	t.Helper()
	NeedSlurm(t)
	dir, err := os.MkdirTemp("", "lab") // t.TempDir is too long for its sockets
	Must(t, err)
	lab := &Lab{t, dir}
	t.Cleanup(func() {
		lab.Do("down")
		Must(t, os.RemoveAll(dir))
	})
	lab.Do("up")
	return lab
}

// Env leads SLURM's commands to the cluster.
func (l *Lab) Env() []string { return []string{"SLURM_CONF=" + filepath.Join(l.dir, "etc/slurm.conf")} }

// Do runs a command of the slurm-lab script, such as kill-node.
func (l *Lab) Do(verb string, args ...string) {
	l.t.Helper()
	l.Run(append([]string{"bash", "-c", labScript, "slurm-lab", verb, l.dir}, args...)...)
}

// Run runs a command against the cluster, and returns the words that it prints.
func (l *Lab) Run(argv ...string) []string {
	l.t.Helper()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env = append(os.Environ(), l.Env()...)
	output, err := cmd.CombinedOutput()
	if err != nil {
		l.t.Fatalf("%s: %v\n%s", argv[0], err, output)
	}
	return strings.Fields(string(output))
}

// Jobs lists the ids of the jobs that hold a node or wait for one.
func (l *Lab) Jobs() []string {
	l.t.Helper()
	return l.Run("squeue", "--noheader", "--format=%i")
}

// ControllerLog is the path of slurmctld's log.
func (l *Lab) ControllerLog() string { return filepath.Join(l.dir, "log/head.log") }
