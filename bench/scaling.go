package main

import (
	"flag"
	"fmt"
	"math"
	"path/filepath"
	"strings"
	"time"

	"scaler/autoscaler"
	"scaler/autoscaler/simulate"
	"scaler/configs"
	"scaler/internal/input"
	"scaler/internal/server"
	"scaler/internal/units"
	"scaler/queue/ledger"
	"scaler/queue/state"
	"scaler/queue/sweep"
	"scaler/queue/wire"
)

var (
	replayed  = flag.String("traces", "", "CSV `FILES` of tasks, with commas between, for the scaling benchmark")
	waits     = flag.String("waits", "30s,15m", "its queue waits: `TIMES`, or CSV files with a wait_s column")
	siteFlags = flag.String("site", "", "its other settings, such as `whole-nodes=true,node-cpus=80`")
	alone     = flag.Bool("alone", false, "leave the peers' rules out of it")
)

// scalingRules replays traces under each rule, on 20 nodes of 32 cores that take 10 s to boot.
func scalingRules(*site) (err error) {
	if *replayed == "" {
		fmt.Println("  skipped: name traces with -traces")
		return nil
	}
	given := configs.Given{"max-nodes": "20", "node-cpus": "32"}
	for pair := range strings.SplitSeq(*siteFlags, ",") {
		if name, value, found := strings.Cut(pair, "="); found {
			given[name] = value
		}
	}
	played := simulate.Site{Boot: 10 * time.Second}
	if played.Policy, err = server.Imagine(configs.Choices{Flags: given}); err != nil {
		return err
	}
	for text := range strings.SplitSeq(*waits, ",") {
		wait, err := units.ParseDuration(text)
		if played.Waits = []time.Duration{wait}; err != nil {
			if played.Waits, err = input.File(text, "", simulate.ReadWaits); err != nil {
				return err
			}
		}
		fmt.Printf("  wait %s: idle core-hours / burst seconds for each trace, and their geometric means\n", filepath.Base(text))
		if err := replayAll("scaler", played, func() simulate.Rule { return autoscaler.Plan }); err != nil {
			return err
		}
		for i := 0; i < len(peerRules) && !*alone; i++ {
			if err := replayAll(peerRules[i].name, played, peerRules[i].make); err != nil {
				return err
			}
		}
	}
	return nil
}

func replayAll(name string, played simulate.Site, rule func() simulate.Rule) error {
	paths, idle, burst := strings.Split(*replayed, ","), 1.0, 1.0
	fmt.Printf("    %-18s", name)
	for _, path := range paths {
		tasks, err := input.File(path, "", simulate.ReadTrace)
		if err != nil {
			return err
		}
		result, err := simulate.Run(tasks, played, rule())
		if err != nil {
			return err
		}
		idle, burst = idle*math.Pow(result.Idle, 1/float64(len(paths))), burst*math.Pow(result.Burst, 1/float64(len(paths)))
		if fmt.Printf(" %8.1f / %-6.0f", result.Idle, result.Burst); result.Unfinished > 0 {
			fmt.Printf("(%d unfinished)", result.Unfinished)
		}
	}
	fmt.Printf(" | %7.1f / %.0f\n", idle, burst)
	return nil
}

// planningTime measures a situation and a plan, as the server makes them.
func planningTime(*site) error {
	const pilots = 1000
	policy, err := server.Imagine(configs.Choices{Flags: configs.Given{"max-nodes": fmt.Sprint(2 * pilots), "node-cpus": "32"}})
	if err != nil {
		return err
	}
	s, now, pool := state.New(ledger.Position{}), time.Now(), policy.Pools[0]
	s.SetTime(now)
	s.SetCluster(policy.Cluster())
	if _, err := s.Submit(wire.SubmitRequest{Key: "K", Limits: sweep.DefaultLimits(), Rows: sweep.Rows{{Count: 1_000_000 + 32*pilots}}}); err != nil {
		return err
	}
	for range pilots {
		id := s.RequestJob(pool.Name, ledger.Job{Asked: pool.Size}, 1, "job-")[0].ID
		if _, err := s.Join(wire.JoinRequest{Pilot: id, Session: wire.Session(id), Node: id, Size: pool.Size}); err != nil {
			return err
		}
	}
	s.Dispatch()
	return report(figure{"a million queued, 1,000 pilots, 1,000 more", "ms", func() (float64, error) {
		took, err := seconds(func() error {
			if n := len(autoscaler.Plan(autoscaler.Situation{Outlook: s.Outlook(), Policy: policy}, now).Actions); n != pilots {
				return fmt.Errorf("it asked for %d pilots", n)
			}
			return nil
		})
		return 1000 * took, err
	}})
}
