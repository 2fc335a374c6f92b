package pilot

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"scaler/pilot/process"
	"scaler/pilot/worker"
	"scaler/queue/sweep"
)

const (
	// A batch doubles for as long as a worker gets through it, within these bounds.
	maxBatch, maxBatchBytes = 256, 64 << 10
	// cannotServe is the exit code of a worker that has said on stderr why it cannot make calls.
	cannotServe = 78
)

// callBatch is attempts that one slot has sent to its worker together.
type callBatch struct {
	runner   *runner
	worker   *warmWorker
	attempts []*attempt
	// sent counts the attempts that are still the batch's, and outputs has those that have printed.
	sent     int
	outputs  map[int]*capture
	lastLine []byte
	cancel   func()
	results  []sweep.Result
	reported int
}

// runCalls makes the attempt's call, and those of others that wait behind it, and reports them.
func (r *runner) runCalls(first *attempt, thread *process.Thread) {
	if first.unfit = first.lease.launcher.check(first, thread); first.unfit != "" {
		r.report(first, first.newResult())
		return
	}
	w, err := r.workerFor(first, thread)
	if err != nil {
		r.report(first, first.unstarted(err))
		return
	}
	most := min(w.batch, cmp.Or(first.lease.launcher.Python.MaxCalls, math.MaxInt)-w.calls)
	b := &callBatch{runner: r, worker: w, attempts: r.board(first, most), cancel: func() {}}
	b.sent = len(b.attempts)
	calls := make([]worker.Call, b.sent)
	for i, a := range b.attempts {
		calls[i] = worker.Call{Index: a.Index, Attempt: a.Attempt, Function: a.Values[len(a.Values)-2], Arguments: a.Values[len(a.Values)-1]}
	}
	started := time.Now()
	replied, died := w.Run(first.lease.Sweep, calls, thread.Buffer, b)
	b.cancel()
	w.calls, w.batch = w.calls+replied, min(max(1, 2*replied), maxBatch)
	signalled := slices.ContainsFunc(b.attempts[:b.sent], (*attempt).disown)
	switch {
	case died && replied < b.sent:
		b.crashed(replied, time.Since(started), thread)
	case died || signalled || w.calls == first.lease.launcher.Python.MaxCalls:
		w.Stop(thread.Buffer, func(int, []byte) {})
	default:
		r.workers.put(w)
	}
	b.report()
	r.putBack(b.attempts[len(b.results):b.sent])
}

func (r *runner) workerFor(a *attempt, thread *process.Thread) (*warmWorker, error) {
	for w := r.workers.take(a); w != nil; w = r.workers.take(a) {
		if !w.Ended() {
			return w, nil
		}
		w.Stop(thread.Buffer, func(int, []byte) {})
	}
	r.workers.makeWay(2*r.cpus, thread.Buffer)
	w := &warmWorker{kind: a.workerKind(), threads: a.given.threads, batch: 1}
	return w, a.lease.launcher.start(a, r.hardware.gpuVariables(a.given.devices), func(command process.Command) (err error) {
		command.Brief = false
		w.Worker, err = worker.Start(thread, command, a.lease.launcher.Python.Greeting)
		return err
	})
}

// Lingers implements worker.Observer. From here on the call is an attempt like any other.
func (b *callBatch) Lingers(call int) {
	b.report()
	b.runner.putBack(b.attempts[call+1 : b.sent])
	b.sent = call + 1
	b.attempts[call].adopt(b.worker.Process)
	b.cancel = b.attempts[call].setTimers(b.worker.Process, b.runner.deadline)
}

// Output implements worker.Observer.
func (b *callBatch) Output(call, stream int, data []byte) {
	if b.outputs[call] == nil {
		if b.outputs == nil {
			b.outputs = map[int]*capture{}
		}
		b.outputs[call] = b.attempts[call].newCapture(b.runner.outbox)
	}
	if b.outputs[call].write(stream, data); stream == process.Stderr {
		b.lastLine = append(b.lastLine[max(0, len(b.lastLine)-400):], data[max(0, len(data)-400):]...)
	}
}

// Done implements worker.Observer.
func (b *callBatch) Done(call int, reply worker.Reply) {
	a := b.attempts[call]
	result := a.newResult()
	if result.Runtime, result.Value, result.PeakMem = reply.Runtime, reply.Value, a.gauge.peakWith(0); reply.Reason != "" {
		result.Ending, result.Exit, result.Reason = sweep.Errored, 1, reply.Reason
	}
	b.worker.memory = cmp.Or(result.PeakMem, b.worker.memory)
	b.add(call, result)
}

func (b *callBatch) add(call int, result sweep.Result) {
	if output := b.outputs[call]; output != nil {
		output.flush()
	}
	b.results = append(b.results, result)
}

func (b *callBatch) crashed(call int, runtime time.Duration, thread *process.Thread) {
	a := b.attempts[call]
	result := a.exited(b.worker.Stop(thread.Buffer, func(stream int, data []byte) { b.Output(call, stream, data) }), b.runner.watch)
	result.Ending, result.Runtime = sweep.Errored, runtime
	last := bytes.TrimSpace(b.lastLine)
	if last = last[bytes.LastIndexByte(last, '\n')+1:]; result.Exit == cannotServe {
		result.Reason = string(last)
	} else if result.Reason = "its Python process ended: " + cmp.Or(result.Reason, fmt.Sprint("exit code ", result.Exit)); b.worker.calls == 0 && len(last) > 0 {
		result.Reason += fmt.Sprintf(" (%s)", last)
	}
	if !a.isStopped() {
		b.runner.awaitJobSignal(result)
	}
	b.add(call, result)
}

func (b *callBatch) report() {
	if len(b.results) > b.reported {
		b.runner.outbox.waitForRoom()
		b.runner.reportAll(b.attempts[b.reported:len(b.results)], b.results[b.reported:])
		b.reported = len(b.results)
	}
}

// board returns the attempt with up to most-1 that wait behind it. They run on its hardware, and leave other slots their share.
func (r *runner) board(first *attempt, most int) []*attempt {
	r.mu.Lock()
	defer r.mu.Unlock()
	attempts, lane, size := []*attempt{first}, first.lease.lane, 0
	for most = min(most, 1+len(lane.waiting)/max(1, lane.slots)); len(attempts) < most && !r.crowded; lane.waiting = lane.waiting[1:] {
		next := lane.waiting[0]
		if size += len(next.Values[len(next.Values)-2]) + len(next.Values[len(next.Values)-1]); size > maxBatchBytes || next.lease.launcher != first.lease.launcher {
			break
		}
		attempts, r.running[next] = append(attempts, next), true
	}
	return attempts
}

// putBack returns attempts that were sent to a worker, and never started, to the head of their lane.
func (r *runner) putBack(attempts []*attempt) {
	if len(attempts) == 0 {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	lane, back := attempts[0].lease.lane, map[*attempt]bool{}
	for _, a := range attempts {
		delete(r.running, a)
		back[a] = true
	}
	lane.waiting = slices.Concat(attempts, lane.waiting)
	r.handBack(func(a *attempt) bool { return back[a] && (r.draining || a.isStopped()) })
	r.startAll()
	r.handBackLater(attempts[0].lease.Patience, func(a *attempt) bool { return back[a] })
}
