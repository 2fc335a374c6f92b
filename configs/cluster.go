// Package configs is the schema of scaler's settings, and where they come from: flags beat SCALER_*
// variables, which beat the project's, the user's and the site's file, in that order.
package configs

import (
	"fmt"
	"math"
	"strings"
	"time"

	"scaler/autoscaler"
	"scaler/internal/units"
)

// MaxNodes is the most that --max-nodes may be.
const MaxNodes = 4096

// Learned is the IdleTimeout that leaves it to the planner.
const Learned = -1

// Auto is the scheduler that is found by looking.
const Auto = "auto"

const schedulerChoices = "auto|slurm|pbs|lsf|allocation|local|custom"

// Cluster is a server's settings.
type Cluster struct {
	// Pools has at least one. One without a name is named after its partition.
	Pools []Pool
	// Resources are counted across all pools.
	Resources map[string]int
	Network
	Limits
}

// Network is fixed for as long as a server runs.
type Network struct {
	Listen, Advertise string
	AckDeadline       time.Duration
	// InJob says that the server runs as a batch job.
	InJob           bool
	ServerPartition string
	ServerWalltime  time.Duration
}

// Limits can be changed on a live server.
type Limits struct {
	MinNodes, MaxNodes int
	MaxCoreHours       float64
	Prefer             string
	IdleTimeout        time.Duration
	MaxDisk            int64
	HTTPPort           int
	OnFinish           string
}

var clusterSettings = []setting[Cluster]{
	{flag: "max-nodes", fallback: "4", usage: "hold at most `N` nodes, counting pending jobs", set: func(c *Cluster, text string) (err error) {
		c.MaxNodes, err = parseCount(text, 0, MaxNodes)
		return err
	}},
	{flag: "idle-timeout", fallback: Auto, usage: "a pilot leaves after this `TIME` without a task; auto is as long as getting it back would cost", set: func(c *Cluster, text string) (err error) {
		if c.IdleTimeout = Learned; !strings.EqualFold(text, Auto) {
			c.IdleTimeout, err = units.ParseDuration(text)
		}
		return err
	}},
	{flag: "min-nodes", usage: "keep `N` nodes of the first pool even with no work", set: func(c *Cluster, text string) (err error) {
		c.MinNodes, err = parseCount(text, 0, MaxNodes)
		return err
	}},
	{flag: "max-core-hours", usage: "never spend more than `N` core-hours, or none for no limit", set: func(c *Cluster, text string) (err error) {
		if c.MaxCoreHours = 0; !strings.EqualFold(text, "none") {
			c.MaxCoreHours, err = parsePositive(text)
		}
		return err
	}},
	{flag: "prefer", fallback: "balanced", usage: "how to trade waiting against core-hours: `speed|balanced|cost`", set: func(c *Cluster, text string) error {
		if c.Prefer = strings.ToLower(text); autoscaler.Preferences[c.Prefer] == (autoscaler.Preference{}) {
			return fmt.Errorf("%q is not one of speed, balanced and cost", text)
		}
		return nil
	}},
	{flag: "max-disk", fallback: "10G", usage: "pause dispatch as the state directory nears this `SIZE`", set: func(c *Cluster, text string) (err error) {
		c.MaxDisk, err = units.ParseSize(text)
		return err
	}},
	{flag: "ack-deadline", fallback: "30s", usage: "a pilot that is silent for this `TIME` loses its tasks", set: func(c *Cluster, text string) (err error) {
		c.AckDeadline, err = parseAtLeast(text, time.Second)
		return err
	}},
	{flag: "listen", usage: "listen on `ADDR`: HOST, HOST:PORT or HOST:FIRST-LAST (default: any port; loopback alone for local pilots)", set: func(c *Cluster, text string) error {
		c.Listen = text
		_, err := ParseListen(text)
		return err
	}},
	{flag: "advertise", usage: "tell pilots to connect to `ADDR`s, HOST or HOST:PORT, with commas between (default: all of this host's)", set: func(c *Cluster, text string) error {
		c.Advertise = text
		return checkWord(text)
	}},
	{flag: "http-port", usage: "serve the dashboard, /metrics and /healthz on this `PORT` of loopback from the start", set: func(c *Cluster, text string) (err error) {
		c.HTTPPort, err = parseCount(text, 0, math.MaxUint16)
		return err
	}},
	{flag: OnFinish, usage: "run this `COMMAND`, a line of shell, when a sweep that names none ends or is paused for failing", set: func(c *Cluster, text string) error {
		c.OnFinish = text
		return nil
	}},
	{flag: "in-job", usage: "run the server as a batch job of one core, which queues its own successor and ends with the work", set: func(c *Cluster, text string) (err error) {
		c.InJob, err = parseTruth(text)
		return err
	}},
	{flag: "server-partition", usage: "the `PARTITION` of that job (default: the first pool's)", set: func(c *Cluster, text string) error {
		c.ServerPartition = text
		return checkWord(text)
	}},
	{flag: "server-walltime", usage: "the `TIME` that each such job lasts (default: its partition's limit)", set: func(c *Cluster, text string) (err error) {
		c.ServerWalltime, err = parseAtLeast(text, 5*time.Second)
		return err
	}},
}
