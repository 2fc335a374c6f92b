"""Twelve modules share a node. Each sees its own share of the cores, and the one that eats the memory alone dies."""

import time

import joblib

from scaler_hpc import Executor


def module(number: int) -> str:
    if number == 7:
        hoard = b"x" * (400 << 20)
        time.sleep(len(hoard))
    return f"n_jobs=-2 means {joblib.effective_n_jobs(-2)} of {joblib.cpu_count()}"


with Executor(cpus=1, mem="150M") as executor:
    futures = {number: executor.submit(module, number) for number in range(1, 13)}
    for number, future in futures.items():
        print(f"module {number}: {future.exception() or future.result()}")
