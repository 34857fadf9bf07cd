"""The fits that are still to do, cut into tasks and shared among shards."""

import heapq
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from qsim.errors import InputError
from qsim.runner.design import Design
from qsim.storage import Results
from qsim.storage.results import OK, PENDING

MOST_SHARDS = 1_000_000


class Task(NamedTuple):
    """Some cells of one strand, on one replication's data."""

    strand: int
    replication: int
    cells: tuple[int, ...]  # positions in the strand
    singly: bool = False  # one cell per call, so that a fault can be pinned on its cell
    with_truth: bool = False  # also work out the scenario's true curves
    was_killed: bool = False  # a signal from outside has already ended one attempt at its first cell


class Shard(NamedTuple):
    number: int  # from 0
    total: int

    @classmethod
    def parse(cls, shard: "str | tuple[int, int]") -> "Shard":
        """Read `I/N`. Shard N is shard 0, so both 1..N and 0..N-1 cover the study."""
        text = shard if isinstance(shard, str) else "/".join(map(str, shard))
        found = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)
        if not found or not int(found[1]) <= int(found[2]) <= MOST_SHARDS or not int(found[2]):
            raise InputError(f"--shard takes I/N with I from 1 to N, such as 2/10, not '{text}'")
        return cls((int(found[1]) - 1) % int(found[2]), int(found[2]))


@dataclass(frozen=True, eq=False)
class Schedule:
    design: Design
    todo: list[np.ndarray]  # for each strand, (cells, replications): whether the fit is to be run
    mine: np.ndarray  # (strands, replications): whether this process is to run the task

    @classmethod
    def of(cls, design: Design, results: Results | None, retry_failed: bool = False) -> "Schedule":
        columns = np.array(design.study.replications) - 1
        outcomes = results.outcomes(int(columns.max()) + 1) if results else np.empty((0, columns.max() + 1))
        outcomes = np.vstack(
            [outcomes[:, columns], np.full(len(columns), PENDING)]
        )  # a last row for new cells
        open_fits = outcomes != OK if retry_failed else outcomes == PENDING
        row = {name: index for index, name in enumerate(results.manifest.cells if results else ())}
        todo = []
        for strand in design.strands:
            wanted = open_fits[[row.get(name, -1) for name in strand.cells]]
            todo.append(_whole_groups(wanted, [cell.group for cell in strand.batch.cells]))
        return cls(design, todo, np.array([wanted.any(axis=0) for wanted in todo]))

    @property
    def sizes(self) -> np.ndarray:
        """The number of fits in each task, as (strands, replications)."""
        return np.array([wanted.sum(axis=0) for wanted in self.todo]) * self.mine

    @property
    def fits(self) -> int:
        return int(self.sizes.sum())

    def restricted(self, tasks: np.ndarray) -> "Schedule":
        return replace(self, mine=self.mine & tasks)

    def tasks(self) -> Iterator[Task]:
        """Replication by replication, so that a run in progress is a smaller study of the same shape."""
        strands, replications = self.design.strands, self.design.study.replications
        with_truth = self._first_of_each_scenario()
        for column in np.flatnonzero(self.mine.any(axis=0)).tolist():
            for index in np.flatnonzero(self.mine[:, column]).tolist():
                cells = tuple(np.flatnonzero(self.todo[index][:, column]).tolist())
                yield Task(
                    index, replications[column], cells, strands[index].singly, (index, column) in with_truth
                )

    def _first_of_each_scenario(self) -> set[tuple[int, int]]:
        """Taken over all shards' tasks, so that only one of them stores the scenario's true curves."""
        first: dict[str, tuple[int, int]] = {}
        for index, (strand, wanted) in enumerate(zip(self.design.strands, self.todo, strict=True)):
            if wanted.any():
                place = int(wanted.any(axis=0).argmax()), index
                first[strand.scenario_id] = min(first.get(strand.scenario_id, place), place)
        return {(index, column) for column, index in first.values()}


def _whole_groups(wanted: np.ndarray, groups: Sequence[object]) -> np.ndarray:
    """Cells that are scored against each other are run together."""
    distinct = dict.fromkeys(groups)
    if len(distinct) < len(groups):
        for group in distinct:
            members = [each == group for each in groups]
            wanted[members] = wanted[members].any(axis=0)
    return wanted


def deal(design: Design, tasks: np.ndarray, shards: int) -> np.ndarray:
    """Give each of the marked tasks a shard, without knowing their costs; the others get -1.

    They are dealt in turn, method by method and from the largest data down, so every shard gets
    the same mix. The result depends on the config alone, which lets independent processes agree on it.
    """
    labels = [entry.label for entry in design.study.methods]
    ranks = [
        (labels.index(strand.batch.label), -(strand.scenario.axes.get("n") or 0)) for strand in design.strands
    ]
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
