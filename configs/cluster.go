// Package configs is the schema of scaler's settings, and where they come from: flags beat SCALER_*
// variables, which beat the defaults.
package configs

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"scaler/internal/units"
)

// MaxNodes is the most that --max-nodes may be.
const MaxNodes = 4096

// Auto is the scheduler that is found by looking.
const Auto = "auto"

// Cluster is a server's settings. It is saved in the state directory, so its JSON must stay readable.
type Cluster struct {
	Site
	Network
	Limits
}

// Site says where pilots run and who pays. Unfinished work is bound to it. Zero fields are discovered.
type Site struct {
	Scheduler string `json:"scheduler"`
	Partition string `json:"partition,omitempty"`
	Account   string `json:"account,omitempty"`
	NodeCPUs  int    `json:"node_cpus,omitempty"`
	NodeMem   int64  `json:"node_mem,omitempty"`
}

// Network is fixed for as long as a server runs.
type Network struct {
	Listen      string        `json:"listen,omitempty"`
	Advertise   string        `json:"advertise,omitempty"`
	AckDeadline time.Duration `json:"ack_deadline"`
}

// Limits can be changed on a live server.
type Limits struct {
	MaxNodes    int           `json:"max_nodes"`
	Walltime    time.Duration `json:"walltime,omitempty"` // zero: the partition's limit
	IdleTimeout time.Duration `json:"idle_timeout"`
	MaxDisk     int64         `json:"max_disk"`
}

// Given holds the settings that the user gave, as text, by flag name.
type Given map[string]string

type setting struct {
	name, fallback, usage string
	set                   func(*Cluster, string) error
}

var settings = []setting{
	{"max-nodes", "4", "hold at most `N` nodes, counting pending jobs", func(c *Cluster, text string) (err error) {
		c.MaxNodes, err = parseCount(text, MaxNodes)
		return err
	}},
	{"scheduler", Auto, "where pilots run: `auto|slurm|local`", func(c *Cluster, text string) error {
		if c.Scheduler = strings.ToLower(text); !slices.Contains([]string{Auto, "slurm", "local"}, c.Scheduler) {
			return fmt.Errorf("%q is not supported: use auto, slurm or local", text)
		}
		return nil
	}},
	{"partition", "", "submit pilots to this `PARTITION` (default: the cluster's default)", func(c *Cluster, text string) error {
		c.Partition = text
		return checkWord(text)
	}},
	{"account", "", "charge pilots to this `ACCOUNT`", func(c *Cluster, text string) error {
		c.Account = text
		return checkWord(text)
	}},
	{"walltime", "", "how long a pilot lasts, as a `TIME` (default: the partition's limit)", func(c *Cluster, text string) (err error) {
		c.Walltime, err = parseAtLeast(text, time.Second)
		return err
	}},
	{"node-cpus", "", "give each pilot `N` cores (default: a whole node)", func(c *Cluster, text string) (err error) {
		c.NodeCPUs, err = parseCount(text, 4096)
		return err
	}},
	{"node-mem", "", "give each pilot this `SIZE` of memory (default: all of a whole node, else the site's default)", func(c *Cluster, text string) (err error) {
		c.NodeMem, err = units.ParseSize(text)
		return err
	}},
	{"idle-timeout", "30s", "a pilot leaves after this `TIME` without a task", func(c *Cluster, text string) (err error) {
		c.IdleTimeout, err = units.ParseDuration(text)
		return err
	}},
	{"max-disk", "10G", "pause dispatch as the state directory nears this `SIZE`", func(c *Cluster, text string) (err error) {
		c.MaxDisk, err = units.ParseSize(text)
		return err
	}},
	{"ack-deadline", "30s", "a pilot that is silent for this `TIME` loses its tasks", func(c *Cluster, text string) (err error) {
		c.AckDeadline, err = parseAtLeast(text, time.Second)
		return err
	}},
	{"listen", "", "listen on `ADDR`: HOST, HOST:PORT or HOST:FIRST-LAST (default: any port; loopback alone for local pilots)", func(c *Cluster, text string) error {
		c.Listen = text
		_, err := ParseListen(text)
		return err
	}},
	{"advertise", "", "tell pilots to connect to `ADDR`s, HOST or HOST:PORT, with commas between (default: all of this host's)", func(c *Cluster, text string) error {
		c.Advertise = text
		return checkWord(text)
	}},
}

// Defaults returns the settings of a user who gives none.
func Defaults() (c Cluster) {
	for _, s := range settings {
		if s.fallback != "" {
			_ = s.set(&c, s.fallback) // the tests check every default
		}
	}
	return c
}

// With returns the settings with those given laid over them.
func (c Cluster) With(given Given) (Cluster, error) {
	scheduler := c.Scheduler
	for _, name := range slices.Sorted(maps.Keys(given)) {
		i := slices.IndexFunc(settings, func(s setting) bool { return s.name == name })
		if i < 0 {
			return c, fmt.Errorf("there is no setting %q", name)
		}
		if err := settings[i].set(&c, given[name]); err != nil {
			return c, fmt.Errorf("--%s (or %s): %w", name, variable(name), err)
		}
	}
	if c.Scheduler == Auto {
		c.Scheduler = scheduler
	}
	return c, nil
}

func parseCount(text string, most int) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 || n > most {
		return 0, fmt.Errorf("%q is not a whole number from 1 to %d", text, most)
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
