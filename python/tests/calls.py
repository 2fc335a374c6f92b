"""Functions that workers import by name."""

import os
import time
from pathlib import Path


def gated(value=None):
    with open("started", "a") as file:
        print(value, file=file)
    print("waiting")
    while not os.path.exists("go"):
        time.sleep(0.02)
    return value


def started():
    return Path("started").read_text().split() if os.path.exists("started") else []


def release():
    Path("go").touch()
