package machine

import (
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

// The variables that say which GPUs a process sees.
const (
	CUDA = "CUDA_VISIBLE_DEVICES"
	ROCm = "ROCR_VISIBLE_DEVICES"
)

// GPUs are the devices that this process may use.
type GPUs struct {
	Devices []string
	// Granted says that a variable named them. Otherwise they are all that the machine has.
	Granted bool
	// Variables are those to set for a process that gets some. HIP reads CUDA's as an index into
	// ROCm's list, so the two agree only where neither vendor is known to be present.
	Variables []string
}

var (
	hasComputeUnits = regexp.MustCompile(`(?m)^simd_count [1-9]`)
	device          = regexp.MustCompile(`^(\d+|(GPU|MIG)-\S+)$`) // schedulers write "NoDevFiles" or -1 for none
)

// FindGPUs looks at the environment first, and then at the machine.
func FindGPUs() GPUs {
	nvidia, _ := filepath.Glob("/dev/nvidia[0-9]*")
	agents, _ := filepath.Glob("/sys/class/kfd/kfd/topology/nodes/*/properties")
	amd := 0
	for _, path := range agents {
		if text, _ := os.ReadFile(path); hasComputeUnits.Match(text) {
			amd++
		}
	}
	gpus := GPUs{Devices: Numbered(len(nvidia)), Variables: []string{CUDA, ROCm}}
	sources := gpus.Variables
	if _, hasCUDA := os.LookupEnv(CUDA); len(nvidia) > 0 {
		gpus.Variables, sources = []string{CUDA}, []string{CUDA}
	} else if amd > 0 || !hasCUDA && os.Getenv(ROCm) != "" {
		gpus.Devices, gpus.Variables, sources = Numbered(amd), []string{ROCm}, []string{ROCm, "HIP_VISIBLE_DEVICES", CUDA}
	}
	for _, name := range sources {
		if list, set := os.LookupEnv(name); set {
			gpus.Devices, gpus.Granted = nil, true
			for id := range strings.SplitSeq(list, ",") {
				if id = strings.TrimSpace(id); device.MatchString(id) {
					gpus.Devices = append(gpus.Devices, id)
				}
			}
			break
		}
	}
	return gpus
}

// Numbered returns the names of the first n devices.
func Numbered(n int) (devices []string) {
	for i := range n {
		devices = append(devices, strconv.Itoa(i))
	}
	return devices
}
