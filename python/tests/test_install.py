"""The other tests use `pip install ./python`. These install outside the checkout: from a git URL, and from a release."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
INHERITED = dict(os.environ)  # pip and Go keep their settings and caches in the real home

pytestmark = pytest.mark.timeout(900)


def install_and_use(source, home, monkeypatch):
    subprocess.run([sys.executable, "-m", "pip", "install", "--no-deps", "--target=installed", source], env=INHERITED, check=True)
    monkeypatch.setenv("PYTHONPATH", str(home / "installed"))
    monkeypatch.delenv("SCALER_BINARY", raising=False)
    program = "import scaler_hpc as s; print(list(s.Executor().map(abs, [-1, -2])), s._bridge.binary())"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == f"[1, 2] {home}/installed/bin/scaler\n"
    run_a_sweep("installed/bin/scaler")


def run_a_sweep(binary):
    assert subprocess.check_output([binary, "run", "--array=1-3", "--keep-order", "echo", "{i}"], text=True) == "1\n2\n3\n"


def test_a_git_url(home, monkeypatch):
    git = ["git", "-c", "user.name=test", "-c", "user.email=", f"--git-dir={home}/repo.git", f"--work-tree={ROOT}"]
    for step in ["init"], ["add", "."], ["commit", "-qm", "The tree as it is"]:
        subprocess.run([*git, *step], cwd=ROOT, check=True)
    install_and_use(f"git+file://{home}/repo.git#subdirectory=python", home, monkeypatch)


def test_a_release(home, monkeypatch):
    arch = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
    environ = {**INHERITED, "DIST": str(home / "dist"), "PYTHON": sys.executable}
    subprocess.run([ROOT / "build-release", f"linux/{arch}"], env=environ, check=True)
    run_a_sweep(f"dist/scaler-linux-{arch}")
    (wheel,) = home.glob("dist/*.whl")
    install_and_use(wheel, home, monkeypatch)
