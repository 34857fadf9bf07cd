"""The disk cache of kernels is used, and never goes stale."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import qsim

KERNEL = """
from qsim.numerics.helper import (
    factor,
)
from qsim.numerics.jit import kernel

@kernel
def scaled(x):
    return x * factor()
"""
HELPER = """
from qsim.numerics.jit import step

@step
def factor():
    return {}
"""


def test_a_kernel_compiles_once_and_again_when_a_helper_in_another_file_changes(tmp_path):
    package = shutil.copytree(Path(qsim.__file__).parent, tmp_path / "qsim")
    (package / "numerics" / "scaled.py").write_text(KERNEL)

    def run(factor):
        (package / "numerics" / "helper.py").write_text(HELPER.format(factor))
        program = "from qsim.numerics.scaled import scaled; print(scaled(7))"
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        done = subprocess.run(
            [sys.executable, "-B", "-c", program],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
        )
        return done.stdout.strip(), "compiling" in done.stderr

    assert [run(2), run(2), run(3)] == [("14", True), ("14", False), ("21", True)]
