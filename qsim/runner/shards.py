"""Share tasks among shards or array tasks."""

import heapq
import re
from typing import NamedTuple

import numpy as np

from qsim.errors import InputError
from qsim.runner.design import Design

MOST_SHARDS = 1_000_000


class Shard(NamedTuple):
    number: int  # from 0
    total: int

    @classmethod
    def parse(cls, shard: "str | tuple[int, int]") -> "Shard":
        """Read `I/N`. Shard N is shard 0, so both 1..N and 0..N-1 cover the study."""
        text = shard if isinstance(shard, str) else "/".join(map(str, shard))
        found = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)
        number, total = map(int, found.groups()) if found else (0, 0)
        if not (number <= total and 1 <= total <= MOST_SHARDS):
            raise InputError(f"--shard takes I/N with I from 1 to N, such as 2/10, not '{text}'")
        return cls((number - 1) % total, total)


def deal(design: Design, tasks: np.ndarray, shards: int) -> np.ndarray:
    """Give each of the marked tasks a shard, without knowing their costs; the others get -1.

    They are dealt in turn, method by method and from the largest data down, so every shard gets
    the same mix. The result depends on the config alone, which lets independent processes agree on it.
    """
    labels = [entry.label for entry in design.study.methods]
    ranks = [(labels.index(strand.batch.label), -strand.rows) for strand in design.strands]
    order = sorted(range(len(ranks)), key=ranks.__getitem__)
    owners = np.empty(tasks.shape, dtype=np.int32)
    owners[order] = (np.cumsum(tasks[order]).reshape(tasks.shape) - 1) % shards
    return np.where(tasks, owners, -1)


def balance(costs: np.ndarray, shards: int) -> np.ndarray:
    """Give each task with a cost, the longest first, to the shard with the least work; the others get -1."""
    owners = np.full(costs.size, -1, dtype=np.int32)
    order = np.argsort(-costs, axis=None, kind="stable")[: np.count_nonzero(costs)]
    loads = [(0.0, shard) for shard in range(shards)]
    chosen = []
    for cost in costs.ravel()[order].tolist():
        load, shard = loads[0]
        heapq.heapreplace(loads, (load + cost, shard))
        chosen.append(shard)
    owners[order] = chosen
    return owners.reshape(costs.shape)
