package pilot

import (
	"cmp"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"scaler/queue/sweep"
)

var (
	// nodeVariable is taken from the pilot when that runs on another host than the submitter.
	nodeVariable = regexp.MustCompile(`^(TMPDIR|TMP|TEMP)$`)
	// sessionVariable is dropped on another host.
	sessionVariable = regexp.MustCompile(`^(HOST|HOSTNAME|DISPLAY|XAUTHORITY|SSH_.*|XDG_RUNTIME_DIR|XDG_SESSION_.*|DBUS_SESSION_BUS_ADDRESS|TMUX.*|STY)$`)
	// ownVariable is set anew for each task. It is inherited when one task submits others.
	ownVariable = regexp.MustCompile(`^(SCALER_(SWEEP|INDEX|ATTEMPT|CPUS|NODE|PILOT|PROCESS|PARAM_.*)|PWD|OLDPWD|SHLVL|_)$`)
	// gpuVariable and threadVariables follow from what a task has been given, unless --env sets them.
	gpuVariable     = regexp.MustCompile(`^((CUDA|ROCR|HIP)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL)$`)
	threadVariables = []string{
		"OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMEXPR_NUM_THREADS", "NUMBA_NUM_THREADS", "LOKY_MAX_CPU_COUNT",
	}
)

type variables map[string]string

func variablesOf(entries []string) variables {
	v := make(variables, len(entries))
	for _, entry := range entries {
		name, value, _ := strings.Cut(entry, "=")
		v[name] = value
	}
	return v
}

func (v variables) list() (entries []string) {
	for _, name := range slices.Sorted(maps.Keys(v)) {
		entries = append(entries, name+"="+v[name])
	}
	return entries
}

// where returns the variables whose names match.
func (v variables) where(match func(name string) bool) variables {
	kept := maps.Clone(v)
	maps.DeleteFunc(kept, func(name, _ string) bool { return !match(name) })
	return kept
}

// site is what a pilot contributes to its tasks' environment.
type site struct {
	pilot, node string
	// own is the pilot's environment, and beforeSetup what that was before the pool's setup.
	own, beforeSetup variables
	isJobs           func(name string) bool
}

// environment returns the variables that all of a sweep's tasks on this pilot share.
func (s site) environment(launch *sweep.Launch, sweepID int) variables {
	elsewhere := launch.Host != s.node
	fromPilot := func(name string) bool { // a task gets its pilot's job, never its submitter's
		return s.isJobs(name) || elsewhere && nodeVariable.MatchString(name)
	}
	v := variablesOf(launch.Inherited).where(func(name string) bool { return !fromPilot(name) && (!elsewhere || !sessionVariable.MatchString(name)) })
	s.repeatSetup(v)
	maps.Copy(v, s.own.where(fromPilot))
	v = v.where(func(name string) bool {
		return !gpuVariable.MatchString(name) && !slices.Contains(threadVariables, name)
	})
	maps.Copy(v, variablesOf(launch.Env))
	v = v.where(func(name string) bool { return !ownVariable.MatchString(name) })
	maps.Copy(v, variables{"PWD": launch.Dir, "SCALER_SWEEP": strconv.Itoa(sweepID), "SCALER_NODE": s.node, "SCALER_PILOT": s.pilot})
	return v
}

// repeatSetup makes the changes that the pool's setup made. Where that added to a search path, the
// submitter's own entries stay: they may hold a virtual environment that the pilot never had.
func (s site) repeatSetup(v variables) {
	if s.beforeSetup == nil {
		return
	}
	for name := range s.beforeSetup {
		if _, kept := s.own[name]; !kept {
			delete(v, name)
		}
	}
	for name, after := range s.own {
		switch before, existed := s.beforeSetup[name]; {
		case existed && before == after:
		case strings.HasSuffix(name, "PATH") && v[name] != "":
			v[name] = mergePath(before, after, v[name])
		default:
			v[name] = after
		}
	}
}

// mergePath puts a task's entries where the unchanged ones stand in after, less those that setup removed.
func mergePath(before, after, own string) string {
	old, now := filepath.SplitList(before), filepath.SplitList(after)
	isOld := func(entry string) bool { return slices.Contains(old, entry) }
	front := slices.IndexFunc(now, isOld)
	if front < 0 {
		front = len(now)
	}
	kept := slices.DeleteFunc(filepath.SplitList(own), func(entry string) bool { return isOld(entry) != slices.Contains(now, entry) })
	return strings.Join(slices.Concat(now[:front], kept, slices.DeleteFunc(slices.Clone(now[front:]), isOld)), ":")
}

// threadEntries tell numerical libraries how many threads to start.
func threadEntries(launch *sweep.Launch, cpus int) (entries []string) {
	if launch.Threads != sweep.UnsetThreads {
		for _, name := range threadVariables {
			entries = append(entries, name+"="+strconv.Itoa(cmp.Or(launch.Threads, cpus)))
		}
	}
	return entries
}
