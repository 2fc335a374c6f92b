package fake

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
)

// pbs is OpenPBS with no job history or, by the state's dialect, Torque.
var pbs = map[string]command{"qsub": qsub, "qstat": qstat, "qselect": qselect, "qdel": qdel, "pbsnodes": pbsnodes}

// values returns what follows each use of a flag.
func values(args []string, flag string) (found []string) {
	for i := 1; i < len(args); i++ {
		if args[i-1] == flag {
			found = append(found, args[i])
		}
	}
	return found
}

func value(args []string, flag string) string { return strings.Join(values(args, flag), " ") }

func qsub(s *State, args []string) Reply {
	cores := regexp.MustCompile(`select=\d+:ncpus=(\d+)`)
	variable := "NCPUS="
	if s.Dialect == "torque" { // which accepts select, and gives one core
		cores, variable = regexp.MustCompile(`nodes=\d+:ppn=(\d+)`), "PBS_NUM_PPN="
	}
	job := s.add(&Job{Name: value(args, "-N"), Log: value(args, "-o"), Script: stdin(), Args: args})
	job.Granted = []string{fmt.Sprintf("PBS_JOBID=%d.node1", job.ID), variable + append(cores.FindStringSubmatch(value(args, "-l")), "", "1")[1]}
	return Reply{Stdout: fmt.Sprintf("%d.node1\n", job.ID)}
}

func (s *State) pbsJob(id string) *Job {
	if job := s.job(strings.TrimSuffix(id, ".node1")); job != nil && !job.Forgotten && (job.Phase <= Running || s.Dialect == "torque") {
		return job
	}
	return nil
}

func qstat(s *State, args []string) (reply Reply) {
	unwrapped, version := "-w", "pbs_version = 23.06.06\n"
	if s.Dialect == "torque" {
		unwrapped, version = "-1", "Version: 6.1.3.h5\nCommit: 4decc716\n"
	}
	switch {
	case args[0] == "--version":
		s.Calls["qstat"]--
		return Reply{Stdout: version}
	case args[0] == "-B":
		return Reply{Stdout: "Server: node1\n    server_state = Active\n    default_queue = workq\n\n"}
	case args[0] == "-Q":
		return Reply{Stdout: "Queue: workq\n    queue_type = Execution\n    enabled = True\n    started = True\n\n"}
	case len(args) < 3 || args[0] != "-f" || args[1] != unwrapped:
		return Reply{Stderr: "usage: qstat\n", Exit: 2}
	}
	for _, id := range args[2:] {
		job := s.pbsJob(id)
		if job == nil {
			reply.Stderr, reply.Exit = reply.Stderr+"qstat: Unknown Job Id "+id+"\n", 153
			continue
		}
		reply.Stdout += fmt.Sprintf("Job Id: %s\n    Job_Name = %s\n    job_state = %c\n    comment = %s\n\n",
			id, job.Name, "QRCCC"[job.Phase], cmp.Or(s.Reason, "Not Running: Insufficient amount of resource: ncpus"))
	}
	return reply
}

func qselect(s *State, args []string) (reply Reply) {
	for _, job := range s.Jobs {
		if id := fmt.Sprint(job.ID, ".node1"); job.Name == value(args, "-N") && s.pbsJob(id) != nil {
			reply.Stdout += id + "\n"
		}
	}
	return reply
}

func qdel(s *State, args []string) Reply {
	job := s.pbsJob(args[0])
	switch {
	case len(args) > 1: // can crash the real server
		s.Faults = []Fault{{Command: "qstat", Reply: Reply{Stderr: "qstat: cannot connect to server node1 (errno=15010)\n", Exit: 255}}}
	case job == nil:
		return Reply{Stderr: "qdel: Unknown Job Id " + args[0] + "\n", Exit: 153}
	case job.Phase > Running:
		return Reply{Stderr: "qdel: Request invalid for state of job MSG=invalid state for job - COMPLETE " + args[0] + "\n", Exit: 170}
	default:
		job.End(Cancelled)
	}
	return Reply{}
}

func pbsnodes(s *State, _ []string) Reply {
	if s.Dialect == "torque" {
		return Reply{Stdout: "node1\n     state = free\n     np = 8\n     status = opsys=linux,physmem=24681188kb,ncpus=2\n\n"}
	}
	return Reply{Stdout: "node1\n     state = free\n     resources_available.mem = 16gb\n     resources_available.ncpus = 8\n\n"}
}
