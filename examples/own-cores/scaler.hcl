# Two pretend nodes, so that this runs on a laptop. On a cluster, let `scaler init` write this file.
dir       = ".scaler"
scheduler = "local"

pool "cpu" {
  cpus      = 4
  mem       = "16G"
  max_nodes = 1
}

pool "gpu" {
  cpus      = 4
  gpus      = 2
  max_nodes = 1
}
