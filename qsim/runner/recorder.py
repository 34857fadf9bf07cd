"""Write the workers' rows to the run's journal."""

import math
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from qsim.runner.design import Design
from qsim.runner.rows import Row
from qsim.runner.schedule import Task
from qsim.storage.journal import JournalWriter

_GAP_SECONDS = 0.05  # fits that follow each other faster than this share a record
_BATCH_SECONDS = 0.5  # and so do those of one batch, which come in a burst; small records are slow to read
_DOUBT_SECONDS = 0.5


class Recorder:
    """A fault waits a moment before it is written.

    Ctrl-C and `scancel` also hit workers and their commands, sometimes first. The faults that this
    causes are not the fits' own, so those fits must stay pending.
    """

    def __init__(self, design: Design, journal: JournalWriter, advance: Callable[[int, int], None]) -> None:
        self._strands = design.strands
        self._journal = journal
        self._advance = advance  # told how many fits have ended, and how many of them badly
        self._ready: list[Row] = []
        self._doubtful: deque[tuple[float, list[Row]]] = deque()
        self._written, self._due = 0.0, math.inf

    def add_fits(self, task: Task, rows: dict[int, list[Row]]) -> None:
        names = self._strands[task.strand].cells
        for cell, of_cell in rows.items():
            for row in of_cell:
                row["cell"], row["replication"] = names[cell], task.replication
            is_fault = any(row["status"] != "ok" for row in of_cell)
            if is_fault:
                self._doubtful.append((time.monotonic() + _DOUBT_SECONDS, of_cell))
            else:
                self._ready += of_cell
                due = self._written + _GAP_SECONDS if task.singly else time.monotonic() + _BATCH_SECONDS
                self._due = min(self._due, due)
            self._advance(1, is_fault)

    def add_truth(self, task: Task, curves: dict[str, list[Any]]) -> None:
        self._journal.add_truth(self._strands[task.strand].scenario_id, curves)

    def tick(self) -> None:
        now = time.monotonic()
        while self._doubtful and self._doubtful[0][0] <= now:
            self._ready += self._doubtful.popleft()[1]
            self._due = min(self._due, self._written + _GAP_SECONDS)
        if now >= self._due:
            self.flush()

    def settle(self, should_stop: Callable[[], bool]) -> None:
        """Wait out the doubt about the last faults, unless a signal decides it."""
        while self._doubtful and not should_stop():
            time.sleep(_GAP_SECONDS)
            self.tick()

    def flush(self) -> None:
        rows, self._ready, self._due = self._ready, [], math.inf
        if rows:
            self._journal.add_fits(rows)
            self._written = time.monotonic()
