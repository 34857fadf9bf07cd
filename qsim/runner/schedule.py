"""The fits that are still to do, cut into tasks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from qsim.runner.design import Design
from qsim.storage import Results
from qsim.storage.results import OK, PENDING


class Task(NamedTuple):
    """Some cells of one strand, on one replication's data."""

    strand: int
    replication: int
    cells: tuple[int, ...]  # positions in the strand
    singly: bool = False  # one cell per call, so that a fault can be pinned on its cell
    with_truth: bool = False  # also work out the scenario's true curves
    was_killed: bool = False  # a signal from outside has already ended one attempt at its first cell


@dataclass(frozen=True, eq=False)
class Schedule:
    design: Design
    todo: list[np.ndarray]  # for each strand, (cells, replications): whether the fit is to be run
    mine: np.ndarray  # (strands, replications): whether this process is to run the task

    @classmethod
    def of(cls, design: Design, results: Results | None, retry_failed: bool = False) -> "Schedule":
        columns = np.array(design.study.replications) - 1
        outcomes = results.outcomes(int(columns.max()) + 1) if results else np.empty((0, columns.max() + 1))
        # A last row stands for all cells that the folder does not know yet.
        outcomes = np.vstack([outcomes[:, columns], np.full(len(columns), PENDING)])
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
