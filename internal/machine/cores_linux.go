package machine

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// Cores lists the cores in the affinity mask.
func Cores() (cores []Core) {
	var allowed unix.CPUSet
	_ = unix.SchedGetaffinity(0, &allowed) // with more CPUs than the mask holds, none are listed
	var siblings []string
	for cpu, left := 0, allowed.Count(); left > 0; cpu++ {
		if !allowed.IsSet(cpu) {
			continue
		}
		left--
		dir := fmt.Sprintf("/sys/devices/system/cpu/cpu%d/", cpu)
		list, _ := os.ReadFile(dir + "topology/thread_siblings_list")
		if i := slices.Index(siblings, string(list)); i >= 0 && len(list) > 0 {
			cores[i].Threads = append(cores[i].Threads, cpu)
			continue
		}
		core := Core{Threads: []int{cpu}}
		if nodes, _ := filepath.Glob(dir + "node*"); len(nodes) > 0 {
			core.Node = filepath.Base(nodes[0])
		}
		cores, siblings = append(cores, core), append(siblings, string(list))
	}
	return cores
}

// Claim returns n hardware threads that no other process on the machine has claimed, or nothing if
// too few are left. A claim is a name bound in the abstract socket namespace, so it ends with the process.
func Claim(cores []Core, n int) (claimed []Core) {
	var sockets []int
	for _, core := range cores {
		own := Core{Node: core.Node}
		for _, thread := range core.Threads {
			if len(sockets) == n {
				break
			}
			socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
			if err == nil && unix.Bind(socket, &unix.SockaddrUnix{Name: fmt.Sprintf("@scaler-cpu-%d", thread)}) == nil {
				sockets, own.Threads = append(sockets, socket), append(own.Threads, thread)
			} else if err == nil {
				_ = unix.Close(socket)
			}
		}
		if own.Threads != nil {
			claimed = append(claimed, own)
		}
	}
	if len(sockets) == n {
		return claimed
	}
	for _, socket := range sockets {
		_ = unix.Close(socket)
	}
	return nil
}
