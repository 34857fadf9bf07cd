"""Clocks and meters that the benchmarks share. They need a system that can fork.

A child's peak memory starts at that of its parent, so this module imports nothing heavy.
"""

import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

Value = TypeVar("Value")


class Usage(NamedTuple):
    """Of a process and those that it waited for. The memory is that of the largest."""

    wall: float
    cpu: float
    megabytes: float
    compiled: bool  # whether it had to compile a kernel

    def __str__(self) -> str:
        return f"{self.wall:7.2f} s wall {self.cpu:7.2f} s CPU {self.megabytes:6.0f} MB"


def run_python(*words: object, folder: Path | None = None, variables: Mapping[str, str] = {}) -> Usage:
    """Run a new interpreter with these arguments, and further environment variables."""
    command, start = [sys.executable, *map(str, words)], time.perf_counter()
    with tempfile.TemporaryFile("w+") as errors:
        child = subprocess.Popen(
            command, cwd=folder, env={**os.environ, **variables}, stdout=subprocess.DEVNULL, stderr=errors
        )
        _, child.returncode, used = os.wait4(child.pid, 0)
        wall = time.perf_counter() - start
        errors.seek(0)
        said = errors.read()
    if child.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{said}")
    return Usage(wall, used.ru_utime + used.ru_stime, _megabytes(used), "compiling kernels" in said)


def run_qsim(*words: object, folder: Path | None = None, variables: Mapping[str, str] = {}) -> Usage:
    return run_python("-m", "qsim", *words, folder=folder, variables=variables)


def in_child(work: Callable[..., Value], *arguments: object) -> Value:
    """Call a function in a fork, which starts with this process's imports and leaves no memory behind."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(work, *arguments).result()


def total_seconds() -> float:
    """The CPU time so far, with that of the children that have ended."""
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def timed(work: Callable[[], Value], repeat_for: float = 0.0) -> tuple[float, Value]:
    """CPU seconds and the result. Quick work is repeated for some seconds, and its best time is taken."""
    times: list[float] = []
    while not times or sum(times) < repeat_for:
        start = total_seconds()
        value = work()
        times.append(total_seconds() - start)
    return min(times), value


def peak_megabytes() -> float:
    return _megabytes(resource.getrusage(resource.RUSAGE_SELF))


def _megabytes(used: resource.struct_rusage) -> float:
    return used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
