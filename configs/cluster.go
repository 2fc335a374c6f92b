// Package configs is the schema of scaler's settings, and where they come from: flags beat SCALER_*
// variables, which beat the project's, the user's and the site's file, in that order.
package configs

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"scaler/adapters/schedulers"
	"scaler/internal/spell"
	"scaler/internal/units"
	"scaler/queue/wire"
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

// Given holds settings as text, by flag name.
type Given map[string]string

// Choices are all that the user has said. They are saved in the state directory, so their JSON must stay readable.
type Choices struct {
	// Flags come from the command line and the environment.
	Flags Given `json:"flags,omitempty"`
	Files Files `json:"files,omitzero"`
}

// Files is what the configuration files say, laid over each other.
type Files struct {
	Settings  Given               `json:"settings,omitempty"`
	Pools     []Pool              `json:"pools,omitempty"`
	Resources map[string]int      `json:"resources,omitempty"`
	Dialects  schedulers.Dialects `json:"dialects,omitzero"`
	Queue     wire.External       `json:"queue,omitzero"`
	// Project says that one of them was named, or found in the working directory.
	Project bool `json:"project,omitempty"`
}

type setting[T any] struct {
	flag, key, fallback, usage string
	set                        func(*T, string) error
}

// read sets a value from a file.
func (s setting[T]) read(into *T, f field, m *mistakes) {
	if text, ok := m.scalar(f); ok {
		if err := s.set(into, text); err != nil {
			m.add(f.line, "%s: %v", f.key, err)
		}
	}
}

// readBlock reads a table whose keys are settings, or compound ones with readers of their own.
func readBlock[T any](table []setting[T], into *T, block field, m *mistakes, compound map[string]func(field), elsewhere map[string]string) {
	for _, f := range m.table(block, asKey) {
		if i := slices.IndexFunc(table, func(s setting[T]) bool { return s.key == f.key }); i >= 0 {
			table[i].read(into, f, m)
		} else if read := compound[f.key]; read != nil {
			read(f)
		} else {
			m.unknown(f, keysOf(table, compound), elsewhere)
		}
	}
}

func keysOf[T any](table []setting[T], compound map[string]func(field)) (keys []string) {
	for _, s := range table {
		keys = append(keys, s.key)
	}
	return append(keys, slices.Sorted(maps.Keys(compound))...)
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
		if c.Prefer = strings.ToLower(text); !slices.Contains([]string{"speed", "balanced", "cost"}, c.Prefer) {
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

// lay applies those of the given settings that are in the table.
func lay[T any](table []setting[T], given Given, onto *T) error {
	for _, s := range table {
		if text, isGiven := given[s.flag]; isGiven {
			if err := s.set(onto, text); err != nil {
				return fmt.Errorf("--%s (or %s): %w", s.flag, variable(s.flag), err)
			}
		}
	}
	return nil
}

// Cluster works out the settings that the choices amount to.
func (c Choices) Cluster() (cluster Cluster, err error) {
	defaults := Given{}
	for _, s := range clusterSettings {
		if s.fallback != "" {
			defaults[s.flag] = s.fallback
		}
	}
	for _, given := range []Given{defaults, c.Files.Settings, c.Flags} {
		err = cmp.Or(err, lay(clusterSettings, given, &cluster))
	}
	var common, flagged Pool
	if err = cmp.Or(err, lay(poolSettings, c.Files.Settings, &common), lay(poolSettings, c.Flags, &flagged)); err != nil {
		return cluster, err
	}
	for _, pool := range c.Files.Pools {
		if pool = pool.or(common); pool.goesWith(flagged) {
			cluster.Pools = append(cluster.Pools, flagged.or(pool))
		}
	}
	if cluster.Pools == nil {
		if submitsNothing(flagged.Scheduler) && common.Scheduler != flagged.Scheduler {
			common = Pool{} // which describes a cluster, and not this machine or job
		}
		cluster.Pools = []Pool{flagged.or(common)}
	}
	cluster.Resources = c.Files.Resources
	return cluster, nil
}

func submitsNothing(scheduler string) bool {
	return scheduler == schedulers.Local || scheduler == schedulers.Allocation
}

// Names reports whether a setting was given, by flag name.
func (c Choices) Names(flag string) bool { return c.Flags[flag] != "" || c.Files.Settings[flag] != "" }

// With returns the choices with one more flag.
func (c Choices) With(flag, text string) Choices {
	flags := Given{}
	maps.Copy(flags, c.Flags)
	flags[flag], c.Flags = text, flags
	return c
}

// WouldUseOwnJob reports whether, inside a batch job, tasks should run on that job's nodes. They do
// unless the command or its project says where or how much to submit.
func (c Choices) WouldUseOwnJob() bool {
	stated := Given{}
	if c.Files.Project {
		maps.Copy(stated, c.Files.Settings)
	}
	maps.Copy(stated, c.Flags)
	if scheduler, _ := parseScheduler(stated["scheduler"]); scheduler != "" {
		return scheduler == schedulers.Allocation
	}
	elsewhere := func(p Pool) bool {
		return p.Partition+p.Account != "" || p.Scheduler != "" && p.Scheduler != schedulers.Allocation
	}
	projectSubmits := c.Files.Project && slices.ContainsFunc(c.Files.Pools, elsewhere)
	return stated["max-nodes"]+stated["partition"]+stated["account"] == "" && !projectSubmits
}

// goesWith reports whether a pool is among those that --scheduler and --partition select.
func (p Pool) goesWith(flagged Pool) bool {
	undecided := p.Scheduler == "" && (!submitsNothing(flagged.Scheduler) || p.Partition+p.Account == "")
	return (flagged.Scheduler == "" || flagged.Scheduler == p.Scheduler || undecided) && (flagged.Partition == "" || flagged.Partition == p.Partition)
}

// or returns other with the settings that p has laid over it, or the other way round if only p has a name.
func (p Pool) or(other Pool) Pool {
	both := other
	if other.Name == "" {
		both = p
	}
	both.Scheduler = cmp.Or(p.Scheduler, other.Scheduler)
	both.Partition, both.Account = cmp.Or(p.Partition, other.Partition), cmp.Or(p.Account, other.Account)
	both.CPUs, both.Mem, both.GPUs = cmp.Or(p.CPUs, other.CPUs), cmp.Or(p.Mem, other.Mem), cmp.Or(p.GPUs, other.GPUs)
	both.Walltime, both.PendingTimeout = cmp.Or(p.Walltime, other.Walltime), cmp.Or(p.PendingTimeout, other.PendingTimeout)
	both.MaxPending, both.WholeNodes = cmp.Or(p.MaxPending, other.MaxPending), cmp.Or(p.WholeNodes, other.WholeNodes)
	both.NodesPerJob = cmp.Or(p.NodesPerJob, other.NodesPerJob)
	if submitsNothing(both.Scheduler) && p.Name != "" { // the top level's are for the cluster
		both.Partition, both.Account = p.Partition, p.Account
	}
	return both
}

// Over returns the choices with earlier ones filling in what they leave out. A project's files
// hold on in other directories, and a flag until a file says something new about it.
func (c Choices) Over(earlier Choices) Choices {
	merged := Choices{Flags: Given{}, Files: c.Files}
	if earlier.Files.Project && !c.Files.Project {
		merged.Files = earlier.Files
	}
	for name, text := range earlier.Flags {
		if merged.Files.Settings[name] == earlier.Files.Settings[name] {
			merged.Flags[name] = text
		}
	}
	maps.Copy(merged.Flags, c.Flags)
	return merged
}

// parseScheduler returns nothing for auto.
func parseScheduler(text string) (string, error) {
	name, choices := strings.ToLower(text), strings.Split(schedulerChoices, "|")
	if name == Auto {
		return "", nil
	} else if slices.Contains(choices, name) {
		return name, nil
	} else if meant, near := spell.Closest(name, choices); near {
		return "", fmt.Errorf("there is no scheduler %q: did you mean %s?", text, meant)
	}
	return "", fmt.Errorf("%q is not supported: use one of %s", text, strings.Join(choices, ", "))
}

func parseCount(text string, least, most int) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < least || n > most {
		return 0, fmt.Errorf("%q is not a whole number from %d to %d", text, least, most)
	}
	return n, nil
}

func parsePositive(text string) (float64, error) {
	n, err := strconv.ParseFloat(text, 64)
	if inRange := n > 0 && n <= 1e12; err != nil || !inRange {
		return 0, fmt.Errorf("%q is not a number above 0", text)
	}
	return n, nil
}

func parseAtLeast(text string, least time.Duration) (time.Duration, error) {
	d, err := units.ParseDuration(text)
	if err == nil && d < least {
		err = fmt.Errorf("%q is too short: give at least %s", text, least)
	}
	return d, err
}

var word = regexp.MustCompile(`^[[:graph:]]*$`)

func checkWord(text string) error {
	if !word.MatchString(text) {
		return errors.New(strconv.Quote(text) + " has a space or an unusual character in it")
	}
	return nil
}
