# Pretend nodes of three generations, so that this runs on a laptop. On a cluster, let `scaler init` write this file.
dir: .scaler
scheduler: local

pools:
  old: { cpus: 24, mem: 16G, max_nodes: 2 }
  middle: { cpus: 24, mem: 48G, max_nodes: 1 }
  large: { cpus: 32, mem: 72G, max_nodes: 1 }
