package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"scaler/internal/testrig"
	"scaler/internal/testrig/fake"
)

// The README's first command must work where SLURM is installed and has no cluster, as it is in CI.
func TestTheReadmesSweepEqualsAPlainLoop(t *testing.T) {
	t.Parallel()
	readme, err := os.ReadFile("../../README.md")
	testrig.Must(t, err)
	root, err := exec.Command("go", "env", "GOROOT").Output()
	testrig.Must(t, err)
	line := regexp.MustCompile("```sh\n(.*)\n").FindSubmatch(readme)[1]
	// A part of the tree will do, and the binary is built already.
	shorter := strings.NewReplacer("$(go env GOROOT)/src/", strings.TrimSpace(string(root))+"/src/go/", "go run ./cmd/scaler", "scaler")
	command := shorter.Replace(string(line))
	files, _, _ := strings.Cut(command, "|")

	u := testrig.NewUser(t)
	want := u.Spawn("sh", "-c", files+`| while read -r file; do sha256sum "$file"; done`).Expect(0).Stdout
	if got := u.Spawn("sh", "-c", command).Expect(0).Stdout; got != want || strings.Count(got, "\n") < 100 {
		t.Errorf("got %d lines, and the loop gave %d others", strings.Count(got, "\n"), strings.Count(want, "\n"))
	}
}

// Each block of sh in the docs runs as it stands, on a SLURM whose three partitions `scaler init` has described.
// Those that build, install or measure are run by other tests, or by hand.
func TestTheDocsCommandsRun(t *testing.T) {
	t.Parallel()
	elsewhere := regexp.MustCompile(`go run|go install|go test|pip install|run-tests|build-release`)
	pages, _ := filepath.Glob("../../docs/*.md")
	for _, path := range append(pages, "../../README.md") {
		text, err := os.ReadFile(path)
		testrig.Must(t, err)
		for i, block := range regexp.MustCompile("(?s)```(sh|hcl)\n(.*?)```").FindAllStringSubmatch(string(text), -1) {
			if elsewhere.MatchString(block[2]) {
				continue
			}
			t.Run(fmt.Sprint(filepath.Base(path), i), func(t *testing.T) {
				t.Parallel()
				u := testrig.NewUser(t, fake.New(t, "slurm").Env()...)
				if block[1] == "hcl" {
					u.Write("scaler.hcl", block[2])
					u.Write("ca.pem", "")
					u.Write("alice.creds", "")
					u.OK("doctor")
					return
				}
				for _, program := range []string{"sim", "model", "train", "step", "long-run", "notify"} {
					u.Write(program, "#!/bin/sh\n")
				}
				u.Write("params.csv", "alpha\n0.1\n0.2\n")
				u.Write("tasks.csv", "name,cores,memory\na,2,1G\nb,8,40G\n")
				u.Write("trace.csv", "runtime_s\n60\n")
				u.Write("files.txt", "sim\n")
				u.OK("init")
				u.Spawn("sh", "-ec", block[2]).Expect(0)
			})
		}
	}
}
