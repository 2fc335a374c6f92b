package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"scaler/adapters"
	"scaler/adapters/schedulers"
	"scaler/autoscaler"
	"scaler/configs"
	"scaler/internal/statedir"
	"scaler/internal/units"
	"scaler/queue/sweep"
)

// setup is the user's choices with what was discovered for them. It is saved, so that a server can
// start again, to carry on or to cancel its jobs, while the scheduler does not answer.
type setup struct {
	Choices configs.Choices `json:"choices"`
	Survey  Survey          `json:"survey"`
	// Standing says that `up` asked for these settings, and that no `down` has followed.
	Standing bool `json:"standing,omitempty"`
	// SpentBefore is the core-hours that had been spent when there came to be a budget.
	SpentBefore float64 `json:"spent_before,omitempty"`
	// Environment has the variables that lead to the scheduler's commands.
	Environment map[string]string `json:"environment,omitempty"`

	// What follows from the above.
	cluster configs.Cluster
	policy  autoscaler.Policy
}

// newSetup works out a setup from the choices alone.
func newSetup(ctx context.Context, choices configs.Choices, usedScheduler string) (setup, error) {
	if OwnJob(choices) != "" {
		choices = choices.With("scheduler", schedulers.Allocation)
	}
	found := setup{Choices: choices, Survey: Survey{Used: usedScheduler}}
	return found, found.derive(ctx)
}

// Foresee returns the pools that a new server would have, and a line about them.
func Foresee(ctx context.Context, choices configs.Choices) (autoscaler.Policy, string, error) {
	found, err := newSetup(ctx, choices, "")
	if err != nil {
		return autoscaler.Policy{}, "", err
	}
	return found.policy, found.String(), nil
}

// Imagine returns the policy of a batch cluster that does not exist, with nodes like those of the first pool.
func Imagine(choices configs.Choices) (autoscaler.Policy, error) {
	cluster, err := choices.Cluster()
	if err != nil {
		return autoscaler.Policy{}, err
	}
	described := cluster.Pools[0]
	if described.CPUs == 0 {
		return autoscaler.Policy{}, errors.New("say how many cores a node has, with --node-cpus")
	} else if cluster.MaxNodes == 0 {
		return autoscaler.Policy{}, errors.New("nothing would run with --max-nodes 0")
	}
	described.Scheduler, described.Partition, described.GPUs = schedulers.Slurm, "", nil
	imagined := setup{cluster: cluster}
	imagined.cluster.Pools = []configs.Pool{described}
	imagined.Survey.Nodes = map[string][]adapters.NodeType{described.Scheduler: {{Partition: "simulated", Default: true, CPUs: described.CPUs, Memory: described.Mem}}}
	err = imagined.derivePolicy()
	return imagined.policy, err
}

// derive works out the pools, asking only those schedulers that the survey does not cover.
func (s *setup) derive(ctx context.Context) (err error) {
	if s.cluster, err = s.Choices.Cluster(); err != nil {
		return err
	}
	if err := s.Survey.Cover(ctx, s.cluster.Pools, s.Choices.Files.Dialects); err != nil {
		return err
	}
	if s.Survey.Job != "" && s.Choices.Flags["max-nodes"] == "" { // its nodes are paid for already
		s.cluster.MaxNodes = configs.MaxNodes
	}
	return s.derivePolicy()
}

func (s *setup) derivePolicy() error {
	s.policy = autoscaler.Policy{Shared: s.cluster.Resources, MaxNodes: s.cluster.MaxNodes, Prefer: autoscaler.Preferences[s.cluster.Prefer], Budget: s.cluster.MaxCoreHours, SpentBefore: s.SpentBefore}
	if s.cluster.IdleTimeout != configs.Learned {
		s.policy.IdleTimeout = new(s.cluster.IdleTimeout)
	}
	for _, described := range s.cluster.Pools {
		described.Scheduler = cmp.Or(described.Scheduler, s.Survey.Auto)
		described.MaxNodes = min(cmp.Or(described.MaxNodes, configs.MaxNodes), s.cluster.MaxNodes)
		pools, err := complete(described, s.Survey.Nodes[described.Scheduler])
		if err != nil && described.Source != "" {
			return fmt.Errorf("%s: pool %s: %w", described.Source, described.Name, err)
		} else if err != nil {
			return err
		}
		s.policy.Pools = append(s.policy.Pools, pools...)
	}
	first := &s.policy.Pools[0]
	first.MinNodes = min(max(first.MinNodes, s.cluster.MinNodes), first.MaxNodes)
	return nil
}

// countBudgetFrom says where the count starts. It goes on through restarts and new limits, for as long as there is a budget.
func (s *setup) countBudgetFrom(last *setup, spent float64) {
	if s.SpentBefore = spent; s.cluster.MaxCoreHours == 0 {
		s.SpentBefore = 0
	} else if last != nil && last.cluster.MaxCoreHours > 0 {
		s.SpentBefore = last.SpentBefore
	}
	s.policy.SpentBefore = s.SpentBefore
}

// sameSite reports whether pilots run in the same places, at the same accounts' cost. Unfinished work is bound to that.
func (s setup) sameSite(other setup) bool {
	return reflect.DeepEqual(s.Choices.Files.Dialects, other.Choices.Files.Dialects) && maps.Equal(s.policy.Shared, other.policy.Shared) && slices.EqualFunc(s.policy.Pools, other.policy.Pools, func(a, b autoscaler.Pool) bool {
		a.Walltime, a.PendingTimeout, a.MaxNodes = b.Walltime, b.PendingTimeout, b.MaxNodes
		a.MinNodes, a.MaxPending, a.Cost, a.Shares = b.MinNodes, b.MaxPending, b.Cost, b.Shares
		return samePool(a, b)
	})
}

// samePool compares by text, to which an empty list and none are alike.
func samePool(a, b autoscaler.Pool) bool {
	a.Until, b.Until = a.Until.UTC(), b.Until.UTC()
	return fmt.Sprint(a) == fmt.Sprint(b)
}

func (s setup) sameLimits(other setup) bool {
	return s.cluster.Limits == other.cluster.Limits && slices.EqualFunc(s.policy.Pools, other.policy.Pools, samePool)
}

// mostNodes is how many nodes may be held at once.
func (s setup) mostNodes() (n int) {
	for _, pool := range s.policy.Pools {
		n += pool.MaxNodes
	}
	return min(n, s.policy.MaxNodes)
}

// mostCores is at least as many as may be held at once.
func (s setup) mostCores() (n int) {
	for _, pool := range s.policy.Pools {
		n += pool.MaxNodes * pool.Size.CPUs
	}
	return n
}

func (s setup) onlyLocal() bool {
	return !slices.ContainsFunc(s.policy.Pools, func(pool autoscaler.Pool) bool { return pool.Scheduler != schedulers.Local })
}

// String says where tasks will run, and how much may be held for them.
func (s setup) String() string {
	if s.Survey.Job != "" {
		return fmt.Sprintf("allocation, on the %s and %s of this job (%s)", units.Count(s.mostNodes(), "node"), units.Count(s.mostCores(), "core"), s.Survey.Job)
	} else if s.mostNodes() == 0 {
		return "only pilots that you start with `scaler pilot` (--max-nodes is 0)"
	}
	if len(s.policy.Pools) > 1 {
		var names []string
		for _, pool := range s.policy.Pools {
			names = append(names, fmt.Sprintf("%s (%s)", pool.Name, pool.Size))
		}
		return fmt.Sprintf("up to %s (--max-nodes) from pools %s", units.Count(s.mostNodes(), "node"), strings.Join(names, ", "))
	}
	pool := s.policy.Pools[0]
	cores := units.Count(pool.Size.CPUs, "core")
	if pool.Size.GPUs > 0 {
		cores += " and " + sweep.GPUText(pool.Size.GPUs)
	}
	switch {
	case pool.Pretends:
		return fmt.Sprintf("local, up to %s of %s (--max-nodes)", units.Count(pool.MaxNodes, "pilot"), cores)
	case pool.Scheduler == schedulers.Local:
		return "local, on this machine's " + cores
	}
	text := pool.Scheduler
	if pool.Partition != "" {
		text += " partition " + pool.Partition
	}
	if pool.Account != "" {
		text += ", account " + pool.Account
	}
	return fmt.Sprintf("%s, up to %s (--max-nodes) of %s, %s at a time", text, units.Count(pool.MaxNodes, "node"), cores, units.FormatDuration(pool.Walltime))
}

// savedSetup returns the last server's setup, underived. Whoever opens the directory reports any damage.
func savedSetup(dir statedir.Dir) (saved setup) {
	_, _ = statedir.ReadJSON(dir.SettingsFile(), &saved)
	return saved
}

// IsStanding reports whether `up` has started the directory's server, and no `down` has followed.
func IsStanding(dir statedir.Dir) bool { return savedSetup(dir).Standing }

var schedulerVariable = regexp.MustCompile(`^(PATH|LD_LIBRARY_PATH|MODULEPATH|SLURM_CONF(_SERVER)?|PBS_(CONF_FILE|DEFAULT|EXEC|HOME|SERVER)|LSF_[A-Z]+DIR|SGE_(ROOT|CELL|QMASTER_PORT))$`)

func (s *setup) noteEnvironment() {
	s.Environment = map[string]string{}
	for _, entry := range os.Environ() {
		if name, value, _ := strings.Cut(entry, "="); schedulerVariable.MatchString(name) {
			s.Environment[name] = value
		}
	}
}

func (s setup) restoreEnvironment() {
	for name, value := range s.Environment {
		_ = os.Setenv(name, value) // it was a variable before
	}
}
