package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/hashicorp/go-hclog"

	"scaler/adapters"
	"scaler/adapters/schedulers"
	"scaler/autoscaler"
	"scaler/configs"
	"scaler/internal/machine"
	"scaler/internal/statedir"
	"scaler/internal/units"
	"scaler/queue/state"
	"scaler/queue/sweep"
)

const (
	// jobLookup is how often the scheduler is asked about the job of a server that does not answer.
	jobLookup = 3 * time.Second
	// maxFalseStarts is how many jobs in a row may end before their server has settled in, which takes settledAfter.
	maxFalseStarts = 5
	settledAfter   = 30 * time.Second
	serverMemory   = 2 << 30
)

// serverJobs are the batch jobs that run the server, or are queued to. Whoever holds the directory keeps the list.
type serverJobs struct {
	Jobs []adapters.Job `json:"jobs"`
	// Submitted numbers them, and Unsettled counts those since a server last did well.
	Submitted int `json:"submitted"`
	Unsettled int `json:"unsettled"`
	// Checked is when the scheduler was last asked. Each command may start a server, and all together must ask seldom.
	Checked time.Time `json:"checked"`
	Trouble string    `json:"trouble,omitempty"`
}

// jobKeeper submits and cancels the server's own jobs.
type jobKeeper struct {
	serverJobs
	dir     statedir.Dir
	adapter adapters.Adapter
	request adapters.Request
	prefix  string
	// own is the job that this process is, if it is one.
	own adapters.Job
}

// serverRequest is the job of a server: one core, in the first pool's partition unless another is named.
func (s setup) serverRequest() (adapters.Request, error) {
	pool, job := s.policy.Pools[0], s.cluster.Network
	if slices.ContainsFunc(s.policy.Pools, func(p autoscaler.Pool) bool { return !p.Queues }) || !slices.Contains(schedulers.Batch, pool.Scheduler) {
		return adapters.Request{}, errors.New("--in-job needs SLURM, PBS or LSF, and no local pool: leave it out, or say --in-job=false")
	}
	node, err := nodeFor(configs.Pool{Scheduler: pool.Scheduler, Partition: cmp.Or(job.ServerPartition, pool.Partition)}, s.Survey.Nodes[pool.Scheduler])
	request := adapters.Request{
		Partition: node.Partition, Account: pool.Account, Nodes: 1, CPUs: 1, Memory: min(serverMemory, node.Memory),
		Walltime: cmp.Or(job.ServerWalltime, node.TimeLimit, defaultWalltime),
	}
	if node.Partition == pool.Partition {
		request.Args, request.Walltime = pool.SubmitArgs, cmp.Or(job.ServerWalltime, max(pool.Walltime, node.TimeLimit))
	}
	if err == nil && node.TimeLimit > 0 && request.Walltime > node.TimeLimit {
		err = fmt.Errorf("--server-walltime is %s, but partition %s allows %s", units.FormatDuration(request.Walltime), node.Partition, units.FormatDuration(node.TimeLimit))
	}
	return request, err
}

func (s *server) newJobKeeper() (*jobKeeper, error) {
	scheduler := s.setup.policy.Pools[0].Scheduler
	k := &jobKeeper{dir: s.Dir, adapter: s.setup.Choices.Files.Dialects.New(scheduler), prefix: s.jobPrefix() + "s", own: adapters.Job{Name: s.Intent.Job}}
	if inside := schedulers.Inside(scheduler); inside != nil && k.own.Name != "" {
		k.own.ID = inside.Grant().JobID
	}
	executable, exeErr := os.Executable()
	_, readErr := statedir.ReadJSON(s.Dir.ServerJobsFile(), &k.serverJobs)
	var err error
	k.request, err = s.setup.serverRequest()
	k.request.Log, k.request.Argv = s.Dir.ServerLog(), append([]string{executable}, backgroundArgs(s.Dir, s.Logging)...)
	return k, cmp.Or(exeErr, readErr, err)
}

func (k *jobKeeper) save() error { return statedir.WriteJSON(k.dir.ServerJobsFile(), k.serverJobs) }

// others returns the jobs, besides our own, that are queued or running.
func (k *jobKeeper) others(ctx context.Context) (live []adapters.Job, err error) {
	jobs := slices.DeleteFunc(slices.Clone(k.Jobs), func(job adapters.Job) bool { return job.Name == k.own.Name })
	if len(jobs) == 0 {
		return nil, nil
	}
	statuses, err := k.adapter.List(ctx, jobs)
	for _, job := range jobs {
		if status, listed := statuses[job.Name]; listed && !status.State.Over() {
			live = append(live, adapters.Job{Name: job.Name, ID: status.ID})
		}
	}
	return live, err
}

// ensure sees that a job is queued to run the next server. It asks the scheduler at once only if there is none, or with now.
func (k *jobKeeper) ensure(ctx context.Context, now bool) error {
	if !now && time.Since(k.Checked) < k.adapter.PollInterval() && (len(k.Jobs) > 0 || k.Trouble != "") {
		return nil
	}
	k.Checked, k.Trouble = time.Now(), ""
	live, err := k.others(ctx)
	if err == nil {
		if k.Jobs = live; k.own.Name != "" {
			k.Jobs = append(k.Jobs, k.own)
		}
		if live == nil {
			err = k.submit(ctx)
		}
	}
	if err != nil {
		k.Trouble = err.Error()
	}
	return cmp.Or(err, k.save())
}

func (k *jobKeeper) submit(ctx context.Context) (err error) {
	if k.Unsettled >= maxFalseStarts {
		return fmt.Errorf("the last %d ended as they began: see %s, and try again with `scaler up`", maxFalseStarts, k.request.Log)
	}
	k.Submitted++
	request := k.request
	request.Name, request.After = k.prefix+strconv.Itoa(k.Submitted), k.own.ID
	request.Argv = append(slices.Clip(request.Argv), "--job="+request.Name)
	k.Jobs = append(k.Jobs, adapters.Job{Name: request.Name})
	if err := k.save(); err != nil { // first, so that a submission that times out is found
		return err
	}
	if k.Jobs[len(k.Jobs)-1].ID, err = k.adapter.Submit(ctx, request); err == nil {
		k.Unsettled++
	}
	return err
}

// keepSuccessor runs beside a server in a job, until the context ends.
func (k *jobKeeper) keepSuccessor(ctx context.Context, log hclog.Logger) {
	settled := min(settledAfter, k.request.Walltime/2)
	for began := time.Now(); ; {
		if time.Since(began) >= settled {
			k.Unsettled = 0
		}
		wait := 10 * k.adapter.PollInterval() // only somebody else's cancelling could take it away
		if err := k.ensure(ctx, true); err != nil {
			log.Warn("cannot queue the server's next job", "error", err)
		}
		if k.Trouble != "" || k.Unsettled > 0 {
			wait = settled
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
	}
}

// cancelOthers returns once the scheduler shows no job but our own.
func (k *jobKeeper) cancelOthers(ctx context.Context) error {
	for began, wait := time.Now(), 250*time.Millisecond; ; wait = min(2*wait, jobLookup) {
		live, err := k.others(ctx)
		if err == nil && live == nil {
			k.Jobs, k.Unsettled, k.Trouble = nil, 0, ""
			return k.save()
		} else if err == nil {
			err = k.adapter.Cancel(ctx, live)
		}
		if time.Since(began) > schedulers.CommandTimeout {
			return errors.Join(fmt.Errorf("the scheduler did not confirm the end of the server's own jobs (%s*), so run `scaler down` again later", k.prefix), err)
		}
		time.Sleep(wait)
	}
}

// jobHasEnded reports whether the scheduler says that a server's job is over. It can leave a live one out by mistake, so a miss must repeat.
func jobHasEnded(ctx context.Context, dir statedir.Dir, name string) bool {
	saved, job := savedSetup(dir), adapters.Job{Name: name}
	var known serverJobs
	if _, err := statedir.ReadJSON(dir.ServerJobsFile(), &known); err != nil || saved.derive(ctx) != nil {
		return false
	} else if i := slices.IndexFunc(known.Jobs, func(other adapters.Job) bool { return other.Name == name }); i >= 0 {
		job = known.Jobs[i]
	}
	adapter := saved.Choices.Files.Dialects.New(saved.policy.Pools[0].Scheduler)
	for misses := range 2 {
		time.Sleep(time.Duration(misses) * time.Second)
		statuses, err := adapter.List(ctx, []adapters.Job{job})
		if status, listed := statuses[name]; err != nil || listed {
			return err == nil && status.State.Over()
		}
	}
	return true
}

// takeUpJobs has a server that runs in jobs look after them. `up` queues one at once, so that a mistake shows.
func (s *server) takeUpJobs(ctx context.Context, intent Intent) (err error) {
	if !s.setup.cluster.InJob || s.role == reader {
		return nil
	}
	if s.keeper == nil {
		s.keeper, err = s.newJobKeeper()
	}
	if err != nil || s.role != standIn || intent.Purpose != Up {
		return err
	}
	s.keeper.Unsettled = 0
	return s.keeper.ensure(ctx, true)
}

// tendJobs has a stand-in see that a job is queued while there is work.
func (s *server) tendJobs(ctx context.Context) error {
	idle := true
	if err := s.queue.Do(func(st *state.State) { idle = st.Idle() && !st.HasPilots() }); err != nil || idle {
		return err
	}
	if err := s.keeper.ensure(ctx, false); err != nil {
		s.Log.Warn("cannot queue the server's job", "error", err)
	}
	return s.describe()
}

// walltimeOver signals when a server's job must make way for the next.
func (s *server) walltimeOver() <-chan time.Time {
	if s.Intent.Job == "" || s.keeper == nil {
		return nil
	}
	return time.After(sweep.Life(s.keeper.request.Walltime) - machine.Age())
}
