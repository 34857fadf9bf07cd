"""Run a study: on this machine, in shards, or through Slurm."""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that a worker does not import the code of its supervisor.
    if name != "run":
        raise AttributeError(f"module 'qsim.runner' has no attribute {name!r}")
    return import_module("qsim.runner.local").run
