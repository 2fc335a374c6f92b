package process

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"scaler/internal/machine"
)

// Census follows the memory of whole process trees. Each process is traced to its command once, and
// from then on costs one read of an open file. It serves one goroutine.
type Census struct {
	proc    *os.File
	members map[int]*member
	round   int
}

// member is a process on the machine. Most belong to no command.
type member struct {
	owner *Process
	statm int
	round int
}

// Usage is the memory of a command's processes.
type Usage struct {
	// Private counts the pages that are no file's, once for each process that has them. Resident
	// counts the others too. Largest is the Private of one process.
	Private, Resident, Largest int64
	pids                       []int
}

// NewCensus returns a census that knows no process yet.
func NewCensus() (*Census, error) {
	proc, err := os.Open("/proc")
	return &Census{proc: proc, members: map[int]*member{}}, err
}

// Take returns the usage of each command. Its processes become the kernel's first choice to kill.
func (c *Census) Take(commands []*Process) map[*Process]*Usage {
	usages, leaders := make(map[*Process]*Usage, len(commands)), make(map[int]*Process, len(commands))
	for _, p := range commands {
		usages[p], leaders[p.pid] = new(Usage), p
	}
	c.round++
	_, _ = c.proc.Seek(0, io.SeekStart) // a listing that fails is an empty one
	names, _ := c.proc.Readdirnames(-1)
	for _, name := range names {
		if name[0] <= '9' {
			pid, _ := strconv.Atoi(name)
			m := c.trace(pid, leaders)
			if m.round = c.round; usages[m.owner] != nil && !usages[m.owner].add(pid, m.statm) {
				m.round = 0 // its id may be another's by now
			}
		}
	}
	for pid, m := range c.members {
		if m.round != c.round {
			if delete(c.members, pid); m.owner != nil {
				_ = unix.Close(m.statm)
			}
		}
	}
	return usages
}

// trace finds a process's command: by its group, its ancestors or, for an orphan, its environment.
func (c *Census) trace(pid int, leaders map[int]*Process) *member {
	if m := c.members[pid]; m != nil {
		return m
	}
	m := new(member)
	c.members[pid] = m
	found, err := machine.Find(pid)
	switch {
	case err != nil || found.Parent == 0 || pid == os.Getpid():
	case leaders[found.Group] != nil:
		m.owner = leaders[found.Group]
	case found.Parent != os.Getpid():
		if m.owner = c.trace(found.Parent, leaders).owner; c.members[found.Parent] == nil {
			delete(c.members, pid)
		}
	default:
		environ, _ := machine.Environ(pid)
		for _, p := range leaders {
			if slices.Contains(environ, p.token) {
				m.owner = p
			}
		}
		if m.owner == nil { // it may be a command that has only just started, so look again next time
			delete(c.members, pid)
		}
	}
	if m.owner != nil {
		m.statm, _ = unix.Open("/proc/"+strconv.Itoa(pid)+"/statm", unix.O_RDONLY|unix.O_CLOEXEC, 0) // reading -1 fails
		expose(pid)
	}
	return m
}

// expose makes a process the kernel's first choice when memory runs out. Anyone may raise that score.
func expose(pid int) {
	if file, err := unix.Open("/proc/"+strconv.Itoa(pid)+"/oom_score_adj", unix.O_WRONLY|unix.O_CLOEXEC, 0); err == nil {
		_, _ = unix.Write(file, []byte("1000")) // it may have ended
		_ = unix.Close(file)
	}
}

var pageSize = int64(os.Getpagesize())

func (u *Usage) add(pid, statm int) bool {
	var buffer [128]byte
	n, _ := unix.Pread(statm, buffer[:], 0)
	var pages [3]int64 // virtual, resident, and resident but shared
	field := 0
	for _, digit := range buffer[:max(0, n)] {
		if digit != ' ' {
			pages[field] = 10*pages[field] + int64(digit-'0')
		} else if field++; field == len(pages) {
			break
		}
	}
	private := (pages[1] - pages[2]) * pageSize
	u.Private, u.Resident, u.Largest = u.Private+private, u.Resident+pages[1]*pageSize, max(u.Largest, private)
	u.pids = append(u.pids, pid)
	return n > 0
}

var (
	unreclaimable = regexp.MustCompile(`(?m)^Pss_(?:Anon|Shmem): +(\d+) kB`)
	proportional  = regexp.MustCompile(`(?m)^Pss: +(\d+) kB`)
)

// Exact counts each page once, and no mapped file, which the kernel can always drop. It takes
// milliseconds for each gigabyte.
func (u *Usage) Exact() (total int64) {
	for _, pid := range u.pids {
		text, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/smaps_rollup")
		if errors.Is(err, fs.ErrPermission) {
			return u.Private
		}
		pattern := unreclaimable
		if !bytes.Contains(text, []byte("Pss_Anon")) { // before Linux 5.3
			pattern = proportional
		}
		for _, match := range pattern.FindAllSubmatch(text, -1) {
			kilobytes, _ := strconv.ParseInt(string(match[1]), 10, 64)
			total += kilobytes << 10
		}
	}
	return total
}

var oomKills = regexp.MustCompile(`(?m)^oom_kill (\d+)`)

// OOMKills is how many processes the kernel has killed for want of memory, on the whole machine.
func OOMKills() (n int) {
	text, _ := os.ReadFile("/proc/vmstat")
	if match := oomKills.FindSubmatch(text); match != nil {
		n, _ = strconv.Atoi(string(match[1]))
	}
	return n
}
