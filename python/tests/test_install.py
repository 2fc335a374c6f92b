"""The other tests use `pip install ./python`. This one goes from a git URL, through a wheel."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
INHERITED = dict(os.environ)  # pip and Go keep their settings and caches in the real home


@pytest.mark.timeout(900)
def test_a_git_url_gives_a_wheel_with_the_library_and_the_command(home, monkeypatch):
    def pip(*args):
        subprocess.run([sys.executable, "-m", "pip", *args], env=INHERITED, check=True)

    git = ["git", "-c", "user.name=test", "-c", "user.email=", f"--git-dir={home}/repo.git", f"--work-tree={ROOT}"]
    for step in ["init"], ["add", "."], ["commit", "-qm", "The tree as it is"]:
        subprocess.run([*git, *step], cwd=ROOT, check=True)
    pip("wheel", "--no-deps", f"git+file://{home}/repo.git#subdirectory=python")
    pip("install", "--no-deps", "--target=installed", *home.glob("*.whl"))

    monkeypatch.setenv("PYTHONPATH", str(home / "installed"))
    monkeypatch.delenv("SCALER_BINARY", raising=False)
    program = "import scaler_hpc as s; print(s.Executor().submit(pow, 2, 10).result(), s._bridge.binary())"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == f"1024 {home}/installed/bin/scaler\n"
    assert subprocess.check_output(["installed/bin/scaler", "run", "--", "echo", "hello"], text=True) == "hello\n"
