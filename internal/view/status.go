package view

import (
	"cmp"
	"time"

	"scaler/queue/sweep"
	"scaler/queue/wire"
)

// Scripts rely on these names: fields may be added, but never renamed.
type (
	// Status is what `status --json` prints.
	Status struct {
		Server    serverJSON     `json:"server"`
		Tasks     map[string]int `json:"tasks"`
		Pilots    []pilotJSON    `json:"pilots"`
		Pools     []poolJSON     `json:"pools"`
		Sweeps    []Sweep        `json:"sweeps"`
		BadNodes  []badNodeJSON  `json:"bad_nodes"`
		Disk      diskJSON       `json:"disk"`
		CoreHours coreHoursJSON  `json:"core_hours,omitzero"`
	}
	coreHoursJSON struct {
		Limit    float64 `json:"limit,omitempty"`
		Spent    float64 `json:"spent"`
		Reserved float64 `json:"reserved"`
	}
	sizeJSON struct {
		CPUs      int            `json:"cpus"`
		Mem       int64          `json:"mem_bytes"`
		GPUs      float64        `json:"gpus"`
		Resources map[string]int `json:"resources,omitempty"`
	}
	badNodeJSON struct {
		Node   string `json:"node"`
		Pool   string `json:"pool"`
		Reason string `json:"reason"`
	}
	serverJSON struct {
		PID     *int      `json:"pid"`
		Up      bool      `json:"up"`
		Host    string    `json:"host,omitempty"`
		Job     string    `json:"job_id,omitempty"`
		Since   time.Time `json:"since,omitzero"`
		Trouble string    `json:"trouble,omitempty"`
	}
	pilotJSON struct {
		ID    string `json:"id"`
		Pool  string `json:"pool"`
		State string `json:"state"`
		JobID string `json:"job_id"`
		Node  string `json:"node"`
		PID   int    `json:"pid"`
		sizeJSON
		Booked sizeJSON `json:"booked"`
	}
	poolJSON struct {
		Name      string `json:"name"`
		Scheduler string `json:"scheduler"`
		Account   string `json:"account"`
		sizeJSON
		Labels   map[string]string `json:"labels,omitempty"`
		Walltime float64           `json:"walltime_s"`
		MaxNodes int               `json:"max_nodes"`
		Wait     float64           `json:"queue_wait_s"`
		Boot     float64           `json:"boot_s"`
		Pending  int               `json:"pending"`
		Running  int               `json:"running"`
		Paused   bool              `json:"paused"`
		Reason   string            `json:"reason"`
		Trouble  string            `json:"trouble"`
	}
	// Sweep is a sweep in that.
	Sweep struct {
		ID      int    `json:"id"`
		Name    string `json:"name"`
		State   string `json:"state"`
		Reason  string `json:"reason"`
		Command string `json:"command"`
		sizeJSON
		Priority  int            `json:"priority"`
		Tasks     map[string]int `json:"tasks"`
		Submitted time.Time      `json:"submitted"`
		Finished  time.Time      `json:"finished,omitzero"`
		Rate      float64        `json:"tasks_per_s,omitempty"`
		Left      float64        `json:"left_s,omitempty"`
		counts    sweep.Counts
	}
	diskJSON struct {
		Used   int64 `json:"used_bytes"`
		Budget int64 `json:"budget_bytes"`
		Paused bool  `json:"dispatch_paused"`
	}
)

func newSizeJSON(size sweep.Size) sizeJSON {
	return sizeJSON{size.CPUs, size.Mem, size.Devices(), size.Resources}
}

func countsJSON(counts sweep.Counts) map[string]int {
	byName := map[string]int{}
	for state, n := range counts {
		byName[sweep.State(state).String()] = n
	}
	return byName
}

// NewSweep returns a sweep as JSON has it.
func NewSweep(s wire.Sweep) Sweep {
	return Sweep{
		ID: s.ID, Name: s.Spec.Name, State: SweepState(s), Reason: cmp.Or(s.HoldReason, s.Waiting), Command: s.Spec.Command,
		sizeJSON: newSizeJSON(s.Limits.Needs.OrDefault().Size), Priority: s.Limits.Priority,
		Tasks: countsJSON(s.Tasks), Submitted: s.Submitted, Finished: s.Finished, Rate: s.Rate, Left: s.Left().Seconds(), counts: s.Tasks,
	}
}

// Unfinished is the number of its tasks that have no outcome.
func (s Sweep) Unfinished() int { return s.counts.Unfinished() }

// NewStatus returns the status as JSON has it.
func NewStatus(status wire.Status) Status {
	out := Status{
		Server: serverJSON{Up: !status.Server.Down && !status.Server.StandsIn, Job: status.Server.Job, Since: status.Server.Since, Trouble: status.Server.Trouble},
		Pilots: []pilotJSON{}, Pools: []poolJSON{}, Sweeps: []Sweep{}, BadNodes: []badNodeJSON{},
		CoreHours: coreHoursJSON(status.Budget), Disk: diskJSON{Used: status.Disk.Used, Budget: status.Disk.Budget, Paused: status.Disk.Tight()},
	}
	if out.Server.Up {
		out.Server.PID, out.Server.Host = &status.Server.PID, status.Server.Host
	}
	var total sweep.Counts
	for _, s := range status.Sweeps {
		for state, n := range s.Tasks {
			total[state] += n
		}
		out.Sweeps = append(out.Sweeps, NewSweep(s))
	}
	out.Tasks = countsJSON(total)
	for _, p := range status.Pilots {
		out.Pilots = append(out.Pilots, pilotJSON{
			ID: p.ID, Pool: p.Pool, State: PilotState(p), JobID: p.JobID, Node: p.Node, PID: p.PID,
			sizeJSON: newSizeJSON(p.Size), Booked: newSizeJSON(p.Booked),
		})
	}
	for _, p := range status.Pools {
		out.Pools = append(out.Pools, poolJSON{
			Name: p.Name, Scheduler: p.Scheduler, Account: p.Account, sizeJSON: newSizeJSON(p.Size), Labels: p.Labels,
			Walltime: p.Walltime.Seconds(), MaxNodes: p.MaxNodes, Wait: p.Wait.Seconds(), Boot: p.Boot.Seconds(),
			Pending: p.Pending, Running: p.Running, Paused: p.Pause.Reason != "", Reason: p.Reason, Trouble: cmp.Or(p.Pause.Reason, p.Trouble),
		})
	}
	for _, node := range status.BadNodes {
		out.BadNodes = append(out.BadNodes, badNodeJSON{Node: node.Site, Pool: node.Pool, Reason: node.Reason})
	}
	return out
}
