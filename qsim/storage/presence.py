"""Which processes are at work in a folder.

Shared file systems may lack locks. So each process puts up a marker file of its own and then reads
the others': of two that start together, at least one sees the other.
"""

import os
import random
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import psutil

from qsim.storage.journal import JOURNALS
from qsim.writers.files import read_json, write_json

SILENCE_SECONDS = 120  # after which a process on another host counts as dead
_HEARTBEAT_SECONDS = 15


def new_name() -> str:
    """A name that is unique and sorts by time."""
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}-{uuid.uuid4().hex[:8]}"


def present(folder: Path, role: str = "run") -> dict[str, dict[str, Any]]:
    """The markers of living processes, by name."""
    found = {}
    for file in (folder / JOURNALS).glob(f"[!.]*.{role}"):
        with suppress(FileNotFoundError):
            marker = read_json(file)
            if _is_alive(marker, file.stat().st_mtime):
                found[file.stem] = marker
    return found


def _is_alive(marker: Mapping[str, Any], touched: float) -> bool:
    if marker["host"] != socket.gethostname():
        return time.time() < touched + SILENCE_SECONDS
    try:
        process = psutil.Process(marker["pid"])
        return process.status() != psutil.STATUS_ZOMBIE and abs(process.create_time() - marker["born"]) < 2
    except psutil.Error:
        return False


@contextmanager
def marked(folder: Path, name: str, role: str = "run", **facts: Any) -> Iterator[None]:
    """Keep a marker up, and touch it now and then for those who cannot see this host's processes."""
    file = folder / JOURNALS / f"{name}.{role}"
    born = psutil.Process().create_time()
    write_json(file, {"host": socket.gethostname(), "pid": os.getpid(), "born": born, **facts})
    done = threading.Event()

    def beat() -> None:
        while not done.wait(_HEARTBEAT_SECONDS):
            with suppress(OSError):
                os.utime(file)

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        done.set()
        file.unlink(missing_ok=True)


def exclusively(folder: Path, action: Callable[[], None], needed: Callable[[], bool] = lambda: True) -> None:
    """Act while no other process rewrites the folder's shared files. The oldest contender goes first."""
    while needed():
        with marked(folder, name := new_name(), "rewrite"):
            while min(contenders := present(folder, "rewrite").keys() | {name}) == name:
                if len(contenders) == 1:
                    return action()
                time.sleep(0.05)
        time.sleep(random.uniform(0.05, 0.1) * len(contenders))
    return None
