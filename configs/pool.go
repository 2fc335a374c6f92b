package configs

import (
	"fmt"
	"maps"
	"regexp"
	"time"
	"unicode/utf8"

	"scaler/internal/units"
)

// MaxPools is how many pools there may be.
const MaxPools = 63

// Pool is a pool as files describe it. Zero fields come from the top level, or are discovered.
type Pool struct {
	Name string `json:"name"`
	// Source is the file and line that last described it.
	Source         string            `json:"source,omitempty"`
	Scheduler      string            `json:"scheduler,omitempty"`
	Partition      string            `json:"partition,omitempty"`
	Account        string            `json:"account,omitempty"`
	CPUs           int               `json:"cpus,omitempty"`
	Mem            int64             `json:"mem,omitempty"`
	GPUs           *int              `json:"gpus,omitempty"`
	Walltime       time.Duration     `json:"walltime,omitempty"`
	MaxNodes       int               `json:"max_nodes,omitempty"`
	MinNodes       int               `json:"min_nodes,omitempty"`
	MaxPending     int               `json:"max_pending,omitempty"`
	Cost           float64           `json:"cost,omitempty"`
	WholeNodes     *bool             `json:"whole_nodes,omitempty"`
	NodesPerJob    int               `json:"nodes_per_job,omitempty"`
	PendingTimeout time.Duration     `json:"pending_timeout,omitempty"`
	Setup          []string          `json:"setup,omitempty"`
	SubmitArgs     []string          `json:"submit_args,omitempty"`
	Labels         map[string]string `json:"labels,omitempty"`
	Resources      map[string]int    `json:"resources,omitempty"`
}

// poolSettings are a pool's keys that take one value. Most have a flag too, which beats them in every pool.
var poolSettings = []setting[Pool]{
	{"scheduler", "scheduler", Auto, "where pilots run: `" + schedulerChoices + "`", func(p *Pool, text string) (err error) {
		p.Scheduler, err = parseScheduler(text)
		return err
	}},
	{"partition", "partition", "", "submit pilots to this `PARTITION` (default: the cluster's default)", func(p *Pool, text string) error {
		p.Partition = text
		return checkWord(text)
	}},
	{"account", "account", "", "charge pilots to this `ACCOUNT`", func(p *Pool, text string) error {
		p.Account = text
		return checkWord(text)
	}},
	{"walltime", "walltime", "", "how long a pilot lasts at most, as a `TIME` (default: the partition's limit)", func(p *Pool, text string) (err error) {
		p.Walltime, err = parseAtLeast(text, time.Second)
		return err
	}},
	{"node-cpus", "cpus", "", "give each pilot up to `N` cores (default: a whole node)", func(p *Pool, text string) (err error) {
		p.CPUs, err = parseCount(text, 1, 4096)
		return err
	}},
	{"node-mem", "mem", "", "give each pilot this `SIZE` of memory (default: its cores' share of a node)", func(p *Pool, text string) (err error) {
		p.Mem, err = units.ParseSize(text)
		return err
	}},
	{"node-gpus", "gpus", "", "give each pilot `N` GPUs (default: its cores' share of a node)", func(p *Pool, text string) error {
		n, err := parseCount(text, 0, 256)
		p.GPUs = &n
		return err
	}},
	{"nodes-per-job", "nodes_per_job", "", "ask for `N` nodes in each job, with a pilot on each (default 1)", func(p *Pool, text string) (err error) {
		p.NodesPerJob, err = parseCount(text, 1, MaxNodes)
		return err
	}},
	{"pending-timeout", "pending_timeout", "", "withdraw a job that has not started after this `TIME` (default 7d)", func(p *Pool, text string) (err error) {
		p.PendingTimeout, err = parseAtLeast(text, time.Second)
		return err
	}},
	{"max-pending", "max_pending", "", "keep at most `N` jobs of each pool waiting in the scheduler's queue", func(p *Pool, text string) (err error) {
		p.MaxPending, err = parseCount(text, 1, MaxNodes)
		return err
	}},
	{"whole-nodes", "whole_nodes", "", "give every pilot its pool's full size, however little work there is", func(p *Pool, text string) error {
		whole, err := parseTruth(text)
		p.WholeNodes = &whole
		return err
	}},
	{"", "min_nodes", "", "", func(p *Pool, text string) (err error) {
		p.MinNodes, err = parseCount(text, 0, MaxNodes)
		return err
	}},
	{"", "cost", "", "", func(p *Pool, text string) (err error) {
		p.Cost, err = parsePositive(text)
		return err
	}},
	{"", "max_nodes", "", "", func(p *Pool, text string) (err error) {
		p.MaxNodes, err = parseCount(text, 1, MaxNodes)
		return err
	}},
}

// A count in the pattern would cost every process 3 ms to compile.
var nameForm = regexp.MustCompile(`^[\pL\pN_][\pL\pN_.+@-]*$`)

// IsName reports whether a text can name a pool, a label or a resource.
func IsName(text string) bool {
	return nameForm.MatchString(text) && utf8.RuneCountInString(text) <= 64
}

func (m *mistakes) name(f field, what string) {
	if !IsName(f.key) {
		m.add(f.line, "%.70q cannot name a %s: use up to 64 letters, digits and _ . + @ -", f.key, what)
	}
}

// read lays a file's description over the pool.
func (p *Pool) read(described field, m *mistakes) {
	m.name(described, "pool")
	if p.Name == "manual" {
		m.add(described.line, "the name manual is kept for pilots that are started by hand: choose another")
	}
	p.Source = fmt.Sprintf("%s:%d", m.path, described.line)
	readBlock(poolSettings, p, described, m, p.compound(m), misplacedInPool())
}

// compound reads the keys that take a list or a table.
func (p *Pool) compound(m *mistakes) map[string]func(field) {
	return map[string]func(field){
		"setup":       func(f field) { p.Setup = m.texts(f) },
		"submit_args": func(f field) { p.SubmitArgs = m.texts(f) },
		"resources":   func(f field) { p.Resources = readResources(p.Resources, f, m) },
		"labels": func(f field) {
			p.Labels = readNamed(p.Labels, f, m, "label", func(text string) (string, error) { return text, nil })
		},
	}
}

func misplacedInPool() map[string]string {
	advice := map[string]string{}
	for _, key := range topKeys() {
		advice[key] = "put it at the top, outside any pool"
	}
	for _, s := range poolSettings {
		advice[asKey(s.flag)] = "in a pool it is called " + s.key
	}
	return advice
}

func readResources(into map[string]int, f field, m *mistakes) map[string]int {
	return readNamed(into, f, m, "resource", func(text string) (int, error) { return parseCount(text, 0, MaxResource) })
}

// MaxResource is the largest amount of a named resource.
const MaxResource = 1_000_000_000

func readNamed[V any](earlier map[string]V, f field, m *mistakes, what string, parse func(string) (V, error)) map[string]V {
	values := map[string]V{}
	maps.Copy(values, earlier)
	for _, entry := range m.table(f, asTyped) {
		m.name(entry, what)
		if text, ok := m.scalar(entry); ok {
			value, err := parse(text)
			if values[entry.key] = value; err != nil {
				m.add(entry.line, "%s: %v", entry.key, err)
			}
		}
	}
	return values
}
