package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"scaler/internal/testrig"
)

func TestTasksArePinnedToCoresOfTheirOwn(t *testing.T) {
	u := local(t, "SCALER_NODE_CPUS=")
	u.OK("up")
	n := u.Status().Pools[0].CPUs
	const script = `echo >> "$0"; until [ $(wc -l < "$0") -ge $1 ]; do sleep 0.05; done; awk '/^Cpus_allowed_list/ {print $2}' /proc/self/status`
	sets := strings.Fields(u.OK("run", array(n), "sh", "-c", script, "met", fmt.Sprint(n)))
	if distinct := slices.Compact(slices.Sorted(slices.Values(sets))); len(distinct) != n || strings.ContainsAny(strings.Join(sets, ""), ",-") {
		t.Errorf("they had %q", sets)
	}
	if all := u.Spawn("sh", "-c", script, "own", "1").Expect(0).Stdout; u.OK("run", "--no-pin", "sh", "-c", script, "free", "1") != all {
		t.Error("--no-pin pins")
	}
}

func TestTheTaskThatPassesItsMemoryAloneFails(t *testing.T) {
	u := local(t, "SCALER_NODE_CPUS=8", "SCALER_NODE_MEM=2G")
	// Only together, and counting one that has left the group and lost its parent, are its processes too large.
	const script = `if [ {i} = 3 ]; then (setsid hog 70 600 &); hog 70 600 & hog 70 600; else hog 70 2; fi`
	u.Start("run", array(8), "--mem=180M", "--retries=2", "--shell", script).Expect(1, "7 done, 1 failed", "its limit is 180M (--mem)")
	if tasks := u.Tasks("1"); tasks[2].Attempts != 1 || tasks[2].PeakMem < 180<<20 || tasks[0].PeakMem < 70<<20 || tasks[0].PeakMem > 120<<20 {
		t.Errorf("got %+v", tasks)
	}
	u.Start("run", "--mem-limit=100M", "hog", "150", "1").Expect(1, "(--mem-limit)")
	u.OK("retry", "2", "--mem-limit=300M")
	u.Start("wait", "2").Expect(0)
	if score := u.OK("run", "sh", "-c", "sleep 0.5; cat /proc/self/oom_score_adj"); score != "1000\n" {
		t.Errorf("the kernel would rank it at %s", score)
	}
}

func TestMemoryThatForksShareCountsOnce(t *testing.T) {
	u := local(t)
	u.Start("run", "--mem=150M", "bash", "-c", `printf -v x '%*s' 30000000 ''; for n in 1 2 3 4 5 6 7 8; do (sleep 2; :) & done; wait`).Expect(0)
}

func TestUnbookedTasksAreEvictedAndMoveToALargerPool(t *testing.T) {
	u := local(t, "SCALER_NODE_CPUS=")
	u.Write("scaler.yaml", "pools:\n  small: {cpus: 4, mem: 400M, max_nodes: 1}\n  big: {cpus: 4, mem: 2G, max_nodes: 1}")
	u.OK("up")
	u.Start("run", "--pool=small", array(8), "hog", "150", "1").Expect(0, "8 done")
	if tasks := u.Tasks("1"); !slices.ContainsFunc(tasks[:4], func(task testrig.Task) bool { return task.Attempts > 1 }) || tasks[7].Attempts > 1 {
		t.Errorf("the first should be evicted, and the last be booked by what those used: %+v", tasks)
	}
	u.Start("run", "hog", "600", "1").Expect(0)
	if task := u.Tasks("2")[0]; task.Pool != "big" || task.Attempts != 2 {
		t.Errorf("got %+v", task)
	}
	u.Start("run", "--pool=small", "hog", "600", "5").Expect(1, "no node that it may use has more")
}

func TestABadNodeIsSetAsideAndBrokenTasksBlameNone(t *testing.T) {
	u := local(t)
	u.OK("up")
	u.Start("run", array(100), "--shell", `[ $SCALER_PILOT != p2 ] && sleep 0.1`).Expect(0, "100 done")
	if bad := u.Status().BadNodes; len(bad) != 1 || !strings.HasSuffix(bad[0].Node, "/p2") {
		t.Fatalf("set aside: %+v", bad)
	}
	u.OK("pool", "resume", "local")
	broken := u.Start("run", array(100), "--shell", "echo {i}; exit 1").Expect(1, "100 failed")
	if bad := u.Status().BadNodes; len(bad) != 0 || len(strings.Fields(broken.Stdout)) != 100 {
		t.Errorf("set aside: %+v; printed: %q", bad, broken.Stdout)
	}
}

func TestACheckRunsOncePerNodeAndBoundsTheBuying(t *testing.T) {
	cluster, u := onFake(t)
	u.Start("run", array(20), "--max-nodes=2", "--require=echo no scratch >&2; false", "true").Expect(1, "--require", "exit code 1 (no scratch)", "20 queued")
	if jobs := len(cluster.State().Jobs); jobs > 8 {
		t.Errorf("%d jobs were bought", jobs)
	}
	u.OK("rm", "--force", "1")
	u.OK("down")
	u.Start("run", "--scheduler=local", "--node-cpus=2", "--max-nodes=2", array(30), `--require=echo $SCALER_PILOT >> checked; ! mkdir first`, "sleep", "0.1").Expect(0)
	if checked := u.Lines("checked"); len(slices.Compact(slices.Clone(checked))) != len(checked) {
		t.Errorf("checked: %q", checked)
	}
}

// counter counts to 60, ten a second, and saves its place when warned.
const counter = `n=$(cat saved 2>/dev/null || echo 0); trap 'echo $n > saved; echo saved; exit 85' USR1; echo from $n | tee -a starts
	while [ $n -lt 60 ]; do sleep 0.1; n=$((n+1)); done; echo finished`

func TestACheckpointedTaskOutlastsItsPilots(t *testing.T) {
	u := local(t)
	run := u.Start("run", "--walltime=4s", "--time=1m", "--reruns=0", "--checkpoint-signal=USR1@1500ms", "--requeue-exit-code=85", "--shell", counter)
	output := run.Expect(0).Stdout
	if task := u.Tasks("1")[0]; task.Attempts < 3 || strings.Count(output, "saved") != task.Attempts-1 || !strings.HasSuffix(output, "finished\n") || output != u.OK("logs", "1") {
		t.Errorf("%+v printed %q", task, output)
	}
}

func TestPreemptionWarnsAtOnce(t *testing.T) {
	u := local(t)
	run := u.Start("run", "--checkpoint-signal=USR1", "--requeue-exit-code=85", "--shell", counter)
	u.AwaitLines("starts", 1)
	signal(t, u.Status().Pilots[0].PID, syscall.SIGTERM)
	if output := run.Expect(0).Stdout; strings.Count(output, "saved") != 1 {
		t.Errorf("it printed %q", output)
	}
}

func TestAFollowerRunsWhereItsFirstDidOrBothRunAgain(t *testing.T) {
	u := local(t, "SCALER_NODE_CPUS=")
	u.Write("scaler.yaml", "idle_timeout: 100ms\npools:\n  cpu: {cpus: 2}\n  gpu: {cpus: 2, gpus: 1, max_nodes: 2}")
	u.OK("submit", "--name=first", "--paused", array(4), "--shell", `echo $SCALER_PILOT > left{i}`)
	u.OK("submit", "--name=second", "--after-each=first", "--same-node", "--gpus=1", array(4), "--shell", `[ $(cat left{i}) = $SCALER_PILOT ] || exit 9; `+gated)
	u.OK("resume", "first")
	status := u.Await(func(s testrig.Status) bool { return s.Tasks.Done == 4 && s.Tasks.Running > 0 })
	signal(t, status.Pilots[0].PID, syscall.SIGKILL)
	u.Write("go", "")
	u.Start("wait", "second").Expect(0, "4 done")
	first, second := u.Tasks("first"), u.Tasks("second")
	for i := range first {
		if first[i].Pilot != second[i].Pilot || first[i].Pool != "gpu" || first[i].Pilot == status.Pilots[0].ID {
			t.Errorf("%+v was followed by %+v", first[i], second[i])
		}
	}
}

func TestExamples(t *testing.T) {
	t.Parallel()
	root, err := filepath.Abs("../../examples")
	testrig.Must(t, err)
	for name, want := range map[string][]string{
		"own-cores":        {"benchmark 8: 2 threads", "image 4: trained on GPU"},
		"mixed-nodes":      {"assemble ran in pool large", "trim ran in pool", "6 done"},
		"greedy-neighbour": {"11 done, 1 failed", "ran out of memory", "module 12 sees 1 core"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u := testrig.NewUser(t)
			testrig.Must(t, os.CopyFS(u.Home, os.DirFS(filepath.Join(root, name))))
			outcome := u.Spawn("sh", "run.sh").Expect(0)
			for _, text := range want {
				if !strings.Contains(outcome.Stdout+outcome.Stderr, text) {
					t.Errorf("%q is not in\n%s%s", text, outcome.Stdout, outcome.Stderr)
				}
			}
		})
	}
}
