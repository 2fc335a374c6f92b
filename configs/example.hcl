# A cluster with three kinds of node. example.yaml says the same in YAML.
# Copy it to scaler.hcl, or let `scaler init` write one from what your scheduler reports.

max_nodes    = 20      # in all pools together, pending jobs included
idle_timeout = "2m"    # how long a pilot waits for another task; by default that is learned
scheduler    = "slurm" # this and the account hold for every pool that names none
account      = "0123"

# Counted across the whole cluster: scaler run --resource matlab=1 ...
resources = { matlab = 5 }

pool "small" {
  partition = "small" # its node size and time limit are discovered
  max_nodes = 16
  setup     = ["export PATH=${HOME}/tools/bin:${PATH}"] # runs on the node, before the pilot
}

pool "big" {
  partition   = "big"
  cpus        = 32
  mem         = "72G"
  walltime    = "1-00:00:00"
  max_nodes   = 2
  submit_args = ["--nice=100"]
  labels      = { arch = "zen4" }    # scaler run --label arch=zen4 ...
  resources   = { scratch_gb = 800 } # counted for each node
}

# CPU work never starts this pool while another can take it.
pool "gpu" {
  partition = "gpu"
  cpus      = 16 # half a node, and so half its memory
  gpus      = 1
  walltime  = "4h"
}
