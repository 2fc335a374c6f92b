"""Builds the scaler command into the wheel. GOOS and GOARCH choose another platform."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# The binary is static, so it suits any C library.
TAGS = {
    "linux/amd64": "manylinux2014_x86_64.musllinux_1_1_x86_64",
    "linux/arm64": "manylinux2014_aarch64.musllinux_1_1_aarch64",
    "linux/ppc64le": "manylinux2014_ppc64le.musllinux_1_1_ppc64le",
    "darwin/amd64": "macosx_12_0_x86_64",
    "darwin/arm64": "macosx_12_0_arm64",
}


class GoBuild(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if shutil.which("go") is None:
            raise RuntimeError("building scaler-hpc needs Go on PATH: install it, or install a wheel that was built elsewhere")
        self.scratch = tempfile.TemporaryDirectory()
        binary = str(Path(self.scratch.name, "scaler"))
        environ = {**os.environ, "CGO_ENABLED": "0"}
        build = ["go", "build", "-trimpath", "-ldflags=-s -w", "-o", binary, "./cmd/scaler"]
        subprocess.run(build, cwd=Path(self.root).parent, env=environ, check=True)
        platform = "/".join(subprocess.check_output(["go", "env", "GOOS", "GOARCH"], env=environ, text=True).split())
        build_data.update(pure_python=False, tag=f"py3-none-{TAGS[platform]}")
        build_data["shared_scripts"][binary] = "scaler"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()
