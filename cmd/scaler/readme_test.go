package main

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"scaler/internal/testrig"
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
