"""The examples, on local pilots. The Go tests run this file again on a real SLURM."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import numpy as np
from conftest import ON_LAB, eventually, output_of, scaler, status
from jupyter_client.manager import run_kernel
from nbclient import NotebookClient

EXAMPLES = Path(__file__).parents[2] / "examples"


def drop_limits(monkeypatch):
    monkeypatch.delenv("SCALER_NODE_CPUS")
    monkeypatch.delenv("SCALER_MAX_NODES")


def run(name, monkeypatch):
    shutil.copytree(EXAMPLES / name, ".", dirs_exist_ok=True)
    drop_limits(monkeypatch)
    if ON_LAB:
        scaler("init", "--force")
    return subprocess.check_output([sys.executable, "main.py"], text=True)


def test_a_notebook_is_interrupted_closed_and_resumed():
    notebook = nbformat.read(EXAMPLES / "sweep/sweep.ipynb", as_version=4)
    define, submit, wait, _ = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
    with run_kernel() as kernel:
        for source in define, submit.replace('name="spectra"', 'name="spectra", paused=True'):
            assert kernel.execute_interactive(source)["content"]["status"] == "ok"

        def interrupt_at_the_bar(message):
            if message["msg_type"] == "display_data":
                kernel.parent.interrupt_kernel()

        assert kernel.execute_interactive(wait, output_hook=interrupt_at_the_bar)["content"]["ename"] == "KeyboardInterrupt"
        scaler("resume", "spectra")
        assert kernel.execute_interactive("sweep[0].result()")["content"]["status"] == "ok"
    eventually(lambda: status()["tasks"]["done"] > 0)

    NotebookClient(notebook).execute()
    printed = "".join(output.text for output in notebook.cells[-1].outputs)
    flux = sum(3.5 * np.exp(-np.linspace(3000, 9000, 100_000) / t).sum() for t in range(5000, 11000, 1000))
    assert f"18 spectra, with a total flux of {flux:.0f}" in printed
    assert "INFO fit: temperature 5000" in printed
    assert "text/html" in notebook.cells[2].outputs[-1].data
    assert [json.loads(line)["attempts"] for line in scaler("tasks", "spectra", "--json").splitlines()] == [1] * 18


def test_a_pool_uses_every_node_of_its_job(monkeypatch):
    if not ON_LAB:
        assert run("pool", monkeypatch) == "pi is about 3.14; hosts: 1\n"
        return
    drop_limits(monkeypatch)
    monkeypatch.delenv("SCALER_SCHEDULER")
    command = f"{sys.executable} {EXAMPLES / 'pool/main.py'}"
    subprocess.run(
        ["sbatch", "--wait", "--nodes=2", "--ntasks=2", "--cpus-per-task=2", "-o", "out", "--wrap", command], check=True
    )
    assert "pi is about 3.14; hosts: 2" in Path("out").read_text()


def test_calls_have_their_own_cores_and_gpu_calls_follow(monkeypatch):
    printed = run("own-cores", monkeypatch)
    assert "reduced: [6, 14, 36]" in printed
    assert printed.count("trained on GPU 0") + printed.count("trained on GPU 1") == 4


def test_the_greedy_neighbour_alone_dies(monkeypatch):
    lines = run("greedy-neighbour", monkeypatch).splitlines()
    assert "ran out of memory" in lines.pop(6)
    assert [line.partition(": ")[2] for line in lines] == ["n_jobs=-2 means 1 of 1"] * 11


def test_the_readmes_program():
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    assert output_of(readme.split("```python\n")[1].split("```")[0]) == f"{sum(range(100_000))}\n"
