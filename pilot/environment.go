package pilot

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"scaler/queue/sweep"
)

var (
	// jobVariable describes a batch job: a task gets its pilot's, never its submitter's.
	jobVariable = regexp.MustCompile(`^((SLURMD?|SRUN|PBS|LSB|PMIX?)_.*|(CUDA|ROCR|HIP)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK|SCALER_JOB)$`)
	// nodeVariable is taken from the pilot when that runs on another host than the submitter.
	nodeVariable = regexp.MustCompile(`^(TMPDIR|TMP|TEMP)$`)
	// sessionVariable is dropped on another host.
	sessionVariable = regexp.MustCompile(`^(HOST|HOSTNAME|DISPLAY|XAUTHORITY|SSH_.*|XDG_RUNTIME_DIR|XDG_SESSION_.*|DBUS_SESSION_BUS_ADDRESS|TMUX.*|STY)$`)
	// ownVariable is set anew for each task. It is inherited when one task submits others.
	ownVariable = regexp.MustCompile(`^(SCALER_(SWEEP|INDEX|ATTEMPT|CPUS|NODE|PILOT|PROCESS|PARAM_.*)|PWD|OLDPWD|_)$`)
)

// site is what a pilot contributes to its tasks' environment.
type site struct {
	pilot, node string
	environ     []string
}

// environment returns the variables that all of a sweep's tasks on this pilot share.
func (s site) environment(launch *sweep.Launch, sweepID int) map[string]string {
	elsewhere := launch.Host != s.node
	fromPilot := func(name string) bool {
		return jobVariable.MatchString(name) || elsewhere && nodeVariable.MatchString(name)
	}
	variables := map[string]string{"PWD": launch.Dir}
	add := func(entries []string, keep func(name string) bool) {
		for _, entry := range entries {
			if name, value, _ := strings.Cut(entry, "="); keep(name) && !ownVariable.MatchString(name) {
				variables[name] = value
			}
		}
	}
	add(launch.Inherited, func(name string) bool { return !fromPilot(name) && (!elsewhere || !sessionVariable.MatchString(name)) })
	add(s.environ, fromPilot)
	add(launch.Env, func(string) bool { return true })
	variables["SCALER_SWEEP"] = strconv.Itoa(sweepID)
	variables["SCALER_NODE"] = s.node
	variables["SCALER_PILOT"] = s.pilot
	return variables
}

func asList(variables map[string]string) (entries []string) {
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		entries = append(entries, name+"="+variables[name])
	}
	return entries
}
