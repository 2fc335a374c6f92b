"""Builds the scaler command into the wheel. GOARCH chooses another processor."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# The binary is static, so it suits any C library.
MACHINES = {"amd64": "x86_64", "arm64": "aarch64", "ppc64le": "ppc64le"}


class GoBuild(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if shutil.which("go") is None:
            raise RuntimeError("building scaler-hpc needs Go on PATH: install it, or install a wheel that was built elsewhere")
        self.scratch = tempfile.TemporaryDirectory()
        binary = str(Path(self.scratch.name, "scaler"))
        environ = {**os.environ, "CGO_ENABLED": "0", "GOOS": "linux"}
        build = ["go", "build", "-trimpath", "-ldflags=-s -w", "-o", binary, "./cmd/scaler"]
        subprocess.run(build, cwd=Path(self.root).parent, env=environ, check=True)
        machine = MACHINES[subprocess.check_output(["go", "env", "GOARCH"], env=environ, text=True).strip()]
        build_data.update(pure_python=False, tag=f"py3-none-manylinux2014_{machine}.musllinux_1_1_{machine}")
        build_data["shared_scripts"][binary] = "scaler"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()
