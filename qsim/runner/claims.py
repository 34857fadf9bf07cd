"""Keep two runs in one folder from doing the same fits."""

import random
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from qsim.errors import QsimError
from qsim.runner.shards import Shard
from qsim.storage.presence import SILENCE_SECONDS, marked, new_name, present

_ATTEMPTS = 3


class Sibling(NamedTuple):
    """One of several processes that share out the same work. It need not read the others' journals."""

    family: str
    number: int

    def __str__(self) -> str:
        return f"-{self.family}_{self.number}"

    def ignores(self, journal: str) -> bool:
        return f"-{self.family}_" in journal and f"{self}." not in journal


@contextmanager
def claim(folder: Path, sibling: Sibling | None = None, **scope: Any) -> Iterator[str]:
    """Announce a run and give its name, or refuse if another one is at work on the same fits."""
    for _ in range(_ATTEMPTS):
        with marked(folder, name := f"{new_name()}{sibling or ''}", scope=scope):
            others = (marker for other, marker in present(folder).items() if other != name)
            rival = next((marker for marker in others if _overlap(scope, marker["scope"])), None)
            if rival is None:
                yield name
                return
        time.sleep(random.uniform(0, 0.2))  # two that started together have both stepped back
    assert rival is not None
    raise QsimError(
        f"another run is at work in {folder} (process {rival['pid']} on {rival['host']}). Wait for it, "
        f"or use another --out. A run killed on another host counts as gone after {SILENCE_SECONDS} s"
    )


def _overlap(mine: Mapping[str, Any], theirs: Mapping[str, Any]) -> bool:
    """Whether two scopes could share a fit. Array tasks never do, since submission has dealt the fits out."""
    if "slurm" in mine or "slurm" in theirs:
        return ("slurm" in mine) != ("slurm" in theirs)
    if mine["study"] != theirs["study"]:
        return True
    if mine["only"] != theirs["only"]:
        shared_keys = mine["only"].keys() & theirs["only"].keys()
        return not any(set(mine["only"][key]).isdisjoint(theirs["only"][key]) for key in shared_keys)
    if not (mine["shard"] and theirs["shard"]):
        return True
    my_shard, their_shard = Shard(*mine["shard"]), Shard(*theirs["shard"])
    return my_shard.total != their_shard.total or my_shard.number == their_shard.number
