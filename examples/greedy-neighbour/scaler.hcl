# One pretend node of twelve cores, so that this runs on a laptop.
dir       = ".scaler"
scheduler = "local"
max_nodes = 1
node_cpus = 12
node_mem  = "3G"
