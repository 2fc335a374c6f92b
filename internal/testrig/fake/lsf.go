package fake

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"scaler/internal/shell"
)

// lsf is volclava. Faults on lsid and bparams make it another product, or another site.
var lsf = map[string]command{
	"bsub": bsub, "bjobs": bjobs, "bkill": bkill,
	"lsid":    says("volclava project 2.2, Jan  2 2027\n\nMy cluster name is cluster1\n"),
	"bparams": says("    DEFAULT_QUEUE = normal\n    RESOURCE_RESERVE_PER_TASK = N\n"),
	"bqueues": says("\nQUEUE: normal\n\nPRIO NICE STATUS          MAX JL/U\n 30    0  Open:Active       -    -\n\nUSERS:  all\nHOSTS:  all\n"),
	"bhosts":  says("HOST_NAME          STATUS          JL/U    MAX\nnode1              ok                 -      8\n"),
	"lshosts": says("HOST_NAME  type  model  cpuf ncpus maxmem maxswp\nnode1  linux  IntelI5 100.0  2 24102M  -\n"),
}

func says(text string) command { return func(*State, []string) Reply { return Reply{Stdout: text} } }

func bsub(s *State, args []string) Reply {
	if !regexp.MustCompile(`^\d+$`).MatchString(value(args, "-W")) || len(values(args, "-R")) > 1 || os.Getenv("LSB_NTRIES") != "1" {
		return Reply{Stderr: "Bad argument. Job not submitted.\n", Exit: 255}
	}
	host, _ := os.Hostname()
	job := s.add(&Job{Name: value(args, "-J"), Log: value(args, "-o"), Script: cmp.Or(stdin(), "exec "+shell.Quote(args[len(args)-1])), Args: args})
	job.Granted = []string{fmt.Sprint("LSB_JOBID=", job.ID), "LSB_MCPU_HOSTS=" + host + " " + value(args, "-n") + " "}
	return Reply{Stdout: fmt.Sprintf("Job <%d> is submitted to default queue <normal>.\n", job.ID), Stderr: "Warning: memory set to <2048> MB\n"}
}

func bjobs(s *State, args []string) (reply Reply) {
	pattern, reasons := value(args, "-J"), slices.Contains(args, "-p")
	for _, job := range slices.Backward(s.Jobs) {
		if !strings.HasPrefix(job.Name, strings.TrimSuffix(pattern, "*")) || job.Forgotten || reasons && job.Phase != Pending {
			continue
		}
		state := []string{"PEND", "RUN", "DONE", "EXIT", "EXIT"}[job.Phase]
		if reply.Stdout += fmt.Sprintf("%d  alice  %s  normal  node1  -  %s  Jan  2 17:11\n", job.ID, state, job.Name); reasons {
			reply.Stdout += " " + cmp.Or(s.Reason, "Not enough job slot(s)") + ": 2 hosts;\n"
		}
	}
	if reply.Stdout == "" {
		return Reply{Stderr: "Job <" + pattern + "> is not found\n", Exit: 255}
	}
	return Reply{Stdout: "JOBID   USER    STAT  QUEUE      FROM_HOST   EXEC_HOST   JOB_NAME   SUBMIT_TIME\n" + reply.Stdout}
}

func bkill(s *State, args []string) (reply Reply) {
	for _, id := range args {
		if job := s.job(id); job == nil || job.Phase > Running {
			reply.Stderr, reply.Exit = reply.Stderr+"Job <"+id+">: Job has already finished\n", 255
		} else {
			job.End(Cancelled)
		}
	}
	return reply
}
