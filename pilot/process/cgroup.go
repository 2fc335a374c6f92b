package process

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"time"
)

// cgroup is the directory of a version 2 cgroup. The empty one is none.
type cgroup string

func (c cgroup) path(name string) string { return filepath.Join(string(c), name) }

func (c cgroup) write(name, value string) error { return os.WriteFile(c.path(name), []byte(value), 0) }

// child makes a cgroup whose processes are all killed if they need more than the limit.
func (c cgroup) child(name string, limit int64) (cgroup, *os.File) {
	child := cgroup(c.path(name))
	if os.Mkdir(string(child), 0o700) != nil {
		return "", nil
	}
	_ = child.write("memory.swap.max", "0") // absent without swap
	dir, err := os.Open(string(child))
	if cmp.Or(err, child.write("memory.max", strconv.FormatInt(limit, 10)), child.write("memory.oom.group", "1")) != nil {
		_ = dir.Close()
		child.remove()
		return "", nil
	}
	return child, dir
}

// ownOOM counts the times that the cgroup's own limit was reached, where oom_kill counts any cause.
var ownOOM = regexp.MustCompile(`(?m)^oom [1-9]`)

func (c cgroup) overflowed() bool {
	events, _ := os.ReadFile(c.path("memory.events"))
	return ownOOM.Match(events)
}

func (c cgroup) remove() {
	_ = c.write("cgroup.kill", "1") // before Linux 5.14, strays are found as elsewhere
	go func() {
		for wait := time.Millisecond; os.Remove(string(c)) != nil && wait < time.Minute; wait *= 2 {
			time.Sleep(wait)
		}
	}()
}
