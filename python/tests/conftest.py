"""The tests run the real scaler command, each in a home of its own, on pilots that pretend to have four cores."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from scaler_hpc import Executor, _bridge

ON_LAB = "TESTRIG_LAB" in os.environ
"""The Go tests have started a private SLURM for these to use."""


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    scheduler = "slurm" if ON_LAB else "local"
    for name, value in {"HOME": tmp_path, "SCALER_SCHEDULER": scheduler, "SCALER_NODE_CPUS": 4, "SCALER_MAX_NODES": 2}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(Path(_bridge.__file__).parents[1]), str(Path(__file__).parent)]))
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    scaler("down")


@pytest.fixture
def executor():
    with Executor() as made:
        yield made


def scaler(*args):
    return subprocess.run([_bridge.binary(), *args], capture_output=True, text=True, check=True).stdout


def status():
    return json.loads(scaler("status", "--json"))


def eventually(check):
    deadline = time.monotonic() + 90
    while not (found := check()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def script(text, **options):
    """Starts a program, whose functions are in __main__."""
    Path("main.py").write_text(text)
    return subprocess.Popen([sys.executable, "main.py"], stdout=subprocess.PIPE, text=True, **options)


def output_of(text):
    with script(text) as process:
        output = process.stdout.read()
    assert process.returncode == 0
    return output
