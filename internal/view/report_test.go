package view

import (
	"strings"
	"testing"
	"time"

	"scaler/queue/sweep"
)

func TestAdviceComesOnlyWhereItWouldHelp(t *testing.T) {
	var usage sweep.Usage
	for task := range 10 {
		usage.Held += usage.Add(&sweep.Result{Task: task, Runtime: 4 * time.Minute, CPU: 5 * time.Minute, PeakMem: 3174 << 20}, 8)
	}
	generous := sweep.Needs{Size: sweep.Size{CPUs: 8, Mem: 16 << 30}, Time: 2 * time.Hour}
	got := strings.Join(advise(generous, usage), "\n")
	for _, want := range []string{"asked for 16G and peaked at 3.1G: --mem 4G", "kept 1.2 busy on average: try --cpus 2", "with --time 10m"} {
		if !strings.Contains(got, want) {
			t.Errorf("%q is not in:\n%s", want, got)
		}
	}
	fitting := sweep.Needs{Size: sweep.Size{CPUs: 2, Mem: 4 << 30}, Time: 10 * time.Minute}
	if got := advise(fitting, usage); len(got) > 0 {
		t.Errorf("those who took the advice are told %q", got)
	}
	usage.Held += 100 * usage.Add(&sweep.Result{Runtime: time.Hour}, 8)
	if got := advise(fitting, usage); len(got) != 1 || !strings.Contains(got[0], "times the median") {
		t.Errorf("a straggler gets %q", got)
	}
}
