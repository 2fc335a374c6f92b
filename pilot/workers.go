package pilot

import (
	"fmt"
	"slices"
	"sync"

	"scaler/pilot/worker"
)

// bulky is how much memory an idle worker may hold while other work runs.
const bulky = 256 << 20

// warmWorker is a worker with what it has been given.
type warmWorker struct {
	*worker.Worker
	kind    workerKind
	threads []int
	// batch is how many calls it gets at once, and calls how many it has made.
	batch, calls int
	memory       int64
}

// workerKind is all that is fixed when a worker starts.
type workerKind struct {
	launch, devices string
	cpus            int
	memoryLimit     int64
}

func (a *attempt) workerKind() workerKind {
	kind := workerKind{launch: a.lease.launcher.digest, cpus: a.lease.Booked.CPUs, memoryLimit: a.lease.memoryLimit()}
	if a.given.devices != nil {
		kind.devices = fmt.Sprint(a.given.devices)
	}
	return kind
}

// workers are those that wait for a call, the longest idle first.
type workers struct {
	mu   sync.Mutex
	idle []*warmWorker
}

// take returns an idle worker for the attempt, on its cores, if there is one.
func (ws *workers) take(a *attempt) *warmWorker {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	kind := a.workerKind()
	i := slices.IndexFunc(ws.idle, func(w *warmWorker) bool { return w.kind == kind && slices.Equal(w.threads, a.given.threads) })
	if i < 0 {
		if i = slices.IndexFunc(ws.idle, func(w *warmWorker) bool { return w.kind == kind }); i < 0 {
			return nil
		} else if !a.lease.launcher.NoPin {
			ws.idle[i].Pin(a.given.threads)
		}
	}
	w := ws.idle[i]
	ws.idle, w.threads = slices.Delete(ws.idle, i, i+1), a.given.threads
	return w
}

func (ws *workers) put(w *warmWorker) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.idle = append(ws.idle, w)
}

// makeWay ends the idle workers that hold what a new process may need: a GPU, much memory, or more than so many cores' worth.
func (ws *workers) makeWay(cores int, buffer []byte) {
	ws.mu.Lock()
	var ended []*warmWorker
	for i, w := range slices.Backward(ws.idle) {
		if cores -= w.kind.cpus; cores < 0 || w.kind.devices != "" || w.memory > bulky {
			ended, ws.idle = append(ended, w), slices.Delete(ws.idle, i, i+1)
		}
	}
	ws.mu.Unlock()
	for _, w := range ended {
		w.Stop(buffer, func(int, []byte) {})
	}
}
