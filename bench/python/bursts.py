"""Runs two bursts of 200 one-second sleeps, 30 s apart, on Dask's adaptive SLURM cluster, and prints the seconds."""

import time

from dask_jobqueue import SLURMCluster
from distributed import Client

if __name__ == "__main__":
    options = {"host": "127.0.0.1", "dashboard_address": None}
    with SLURMCluster(cores=4, processes=1, memory="4GB", scheduler_options=options) as cluster, Client(cluster) as client:
        cluster.adapt(minimum_jobs=0, maximum_jobs=4)
        began = time.perf_counter()
        client.gather(client.map(time.sleep, [1] * 200, pure=False))
        time.sleep(30)
        client.gather(client.map(time.sleep, [1] * 200, pure=False))
        print(time.perf_counter() - began)
        time.sleep(10)  # for its workers to leave by its own rule
