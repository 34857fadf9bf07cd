"""Who ran what, where and when. Each run writes its own record, and compaction gathers them."""

import platform
import socket
import subprocess
import sys
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from qsim.storage.journal import JOURNALS
from qsim.writers.files import read_json, write_json

PROVENANCE = "provenance.json"
_PACKAGES = ("numpy", "scipy", "numba", "llvmlite", "pyarrow")


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def describe_run(run: str) -> dict[str, Any]:
    return {
        "run": run,
        "started": now(),
        "ended": None,
        "command": [Path(sys.argv[0]).name.replace("__main__.py", "qsim"), *sys.argv[1:]],
        "qsim": metadata.version("qsim"),
        "commit": _commit(),
        "python": platform.python_version(),
        "packages": {name: metadata.version(name) for name in _PACKAGES},
        "host": socket.gethostname(),
        "system": f"{platform.system()} {platform.release()}",
        "processor": _processor(),
    }


def save_run(folder: Path, record: dict[str, Any]) -> None:
    write_json(folder / JOURNALS / f"{record['run']}.json", record)


def gathered_runs(folder: Path) -> list[dict[str, Any]]:
    return read_json(folder / PROVENANCE) if (folder / PROVENANCE).exists() else []


def read_provenance(folder: Path) -> list[dict[str, Any]]:
    """Every run's record, oldest first."""
    loose = []
    for file in (folder / JOURNALS).glob("[!.]*.json"):
        with suppress(FileNotFoundError):  # gathered meanwhile
            loose.append(read_json(file))
    records = {record["run"]: record for record in (*gathered_runs(folder), *loose)}
    return [records[run] for run in sorted(records)]


def _commit() -> str | None:
    """qsim's own commit, when it runs from a checkout."""
    root = Path(__file__).parents[2]
    if (root / ".git").exists():
        with suppress(OSError):
            command = ["git", "-C", str(root), "rev-parse", "--short=12", "HEAD"]
            return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None
    return None


def _processor() -> str:
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        for line in lines:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.machine()
