# Grid Engine, through the custom scheduler. Change "smp" to your site's parallel environment for
# one node (qconf -spl lists them), and the pool to your nodes: nothing is discovered.

scheduler = "custom"

custom {
  # The script comes on stdin, and "$@" is the pool's submit_args. -notify warns a pilot before it is killed.
  submit = <<-END
    qsub -terse -N {name} -pe smp {cpus} -l h_rt={walltime} -S /bin/sh -j y -o /dev/null -r n -notify -w e "$@"
  END

  # Plain qstat cuts names short, and so this reads its XML.
  list = <<-END
    qstat -xml -u {user} | awk -F '[<>]' '$2 == "JB_job_number" { id = $3 } $2 == "JB_name" { name = $3 } $2 == "state" { print id, name, $3 }'
  END

  cancel = "qdel {id}"

  states   = { qw = "pending", hqw = "pending", Eqw = "stuck", t = "running", r = "running", dr = "ending", dt = "ending" }
  limit    = "jobs are allowed"
  rejected = "rejected|no suitable queues|does not exist|unknown|invalid"
}

pool "gridengine" {
  cpus     = 8
  walltime = "4h"
}
