package fake

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
)

var slurm = map[string]command{"sbatch": sbatch, "squeue": squeue, "scancel": scancel, "sinfo": sinfo}

// option returns the value of --name=value.
func option(args []string, name string) string {
	for _, arg := range args {
		if value, ok := strings.CutPrefix(arg, "--"+name+"="); ok {
			return value
		}
	}
	return ""
}

func stdin() string {
	text, _ := io.ReadAll(os.Stdin) // an empty script fails the test soon enough
	return string(text)
}

func sbatch(s *State, args []string) Reply {
	if s.MaxJobs > 0 && len(s.Live()) >= s.MaxJobs {
		return s.Refusal
	}
	job := s.add(&Job{Name: option(args, "job-name"), Log: strings.ReplaceAll(option(args, "output"), "%%", "%"), Script: stdin(), Args: args})
	job.Granted = []string{"SLURM_JOB_ID=" + strconv.Itoa(job.ID), "SLURM_CPUS_ON_NODE=" + option(args, "cpus-per-task")}
	return Reply{Stdout: strconv.Itoa(job.ID) + "\n"}
}

func squeue(s *State, args []string) (reply Reply) {
	words := map[Phase]string{
		Pending: "PENDING|" + cmp.Or(s.Reason, "Resources"), Running: "RUNNING|None", Completed: "COMPLETED|None", Cancelled: "CANCELLED|None", Preempted: "PREEMPTED|None",
	}
	names := strings.Split(option(args, "name"), ",")
	for _, job := range s.Jobs {
		if slices.Contains(names, job.Name) && !job.Forgotten {
			reply.Stdout += fmt.Sprintf("%d|%s|%s\n", job.ID, job.Name, words[job.Phase])
		}
	}
	return reply
}

func scancel(s *State, args []string) Reply {
	for _, id := range args {
		if job := s.job(id); job != nil {
			job.End(Cancelled)
		}
	}
	return Reply{}
}

func sinfo(*State, []string) Reply {
	return Reply{Stdout: "small*|1:00:00|4|24|24576|(null)\nbig|2-00:00:00|2|32|73728|(null)\ngpu|4:00:00|1|32|131072|gpu:2\n"}
}
