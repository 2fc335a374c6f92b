"""A multiprocessing script, with one import changed. Inside a job it uses all of the job's nodes:

sbatch --nodes 4 --wrap 'python main.py'
"""

import random
import socket
import time

from scaler_hpc import Pool  # in place of: from multiprocessing import Pool

THROWS = 10_000


def throw_darts(seed: int) -> tuple[str, int]:
    dice = random.Random(seed)
    time.sleep(0.2)  # a real simulation takes longer
    return socket.gethostname(), sum(dice.random() ** 2 + dice.random() ** 2 < 1 for _ in range(THROWS))


if __name__ == "__main__":
    with Pool(300) as pool:
        results = list(pool.imap_unordered(throw_darts, range(100)))
    pi = 4 * sum(hits for _, hits in results) / (THROWS * len(results))
    print(f"pi is about {pi:.2f}; hosts: {len({host for host, _ in results})}")
