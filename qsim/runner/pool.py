"""Supervise worker processes, so that a crash or a hang costs one fit and nothing else.

Each worker is a process from joblib's loky, with a pipe of its own. An executor would not do: it
returns a task's results only at the end, and one dead worker breaks it for all.
"""

import os
import pickle
import signal
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from multiprocessing.connection import wait
from typing import Any, Protocol

from qsim.errors import QsimError
from qsim.runner.design import Design
from qsim.runner.fitting import Bench
from qsim.runner.rows import Row, fault_rows
from qsim.runner.schedule import Task
from qsim.runner.slot import Slot
from qsim.runner.worker import Clock, Fatal, Idle, TrueCurves

_TICK_SECONDS = 0.05
_SUSPENDED_SECONDS = 2.0  # a longer gap between ticks means that the whole run was paused
_FROM_OUTSIDE = (-9, -15)  # SIGKILL and SIGTERM
_MOST_FAILED_STARTS = 5
_QUICK_SECONDS = 0.02  # tasks this short are sent ahead, or their worker would mostly wait for the next
_MOST_AHEAD = 16


class Sink(Protocol):
    """Where the workers' results go. `tick` is called many times a second."""

    def add_fits(self, task: Task, rows: dict[int, list[Row]]) -> None: ...

    def add_truth(self, task: Task, curves: dict[str, list[Any]]) -> None: ...

    def tick(self) -> None: ...


class Pool:
    def __init__(self, design: Design, tasks: Iterator[Task], sink: Sink, bench: type[Bench] = Bench) -> None:
        self._strands = design.strands
        self._arguments = (os.getpid(), pickle.dumps(design.study), design.fingerprint, bench)
        self._tasks = tasks
        self._waiting: deque[Task] = deque()  # drawn from `tasks` or handed back, and sent first
        self._sink = sink
        self._slots: list[Slot] = []
        self._failed_starts = 0
        self._is_quick: dict[int, bool] = {}  # by strand, going by its last task
        self.seconds: Counter[str] = Counter()  # CPU time of all workers, by stage
        self.peak_bytes = 0  # of the largest worker

    def run(self, jobs: int, should_stop: Callable[[], bool] = lambda: False) -> None:
        try:
            ticked = time.monotonic()
            while not should_stop() and self._staff(jobs):
                ready = wait([slot.connection for slot in self._slots], _TICK_SECONDS)
                gap, ticked = time.monotonic() - ticked, time.monotonic()
                for slot in list(self._slots):
                    slot.deadline += gap if gap > _SUSPENDED_SECONDS else 0.0
                    self._attend(slot, slot.connection in ready)
                self._sink.tick()
            for slot in self._slots:  # what was finished when the signal came
                for message in slot.messages():
                    if not isinstance(message, Fatal):
                        self._receive(slot, message)
        finally:
            for slot in list(self._slots):
                self._dismiss(slot)

    def _staff(self, jobs: int) -> bool:
        """Start a worker for each waiting task, up to `jobs`. Say whether any is at work."""
        while len(self._slots) < jobs and self._has_waiting(1 + sum(not slot.usage for slot in self._slots)):
            self._slots.append(Slot(self._strands, self._arguments))
        return bool(self._slots)

    def _has_waiting(self, count: int) -> bool:
        while len(self._waiting) < count and (task := next(self._tasks, None)):
            self._waiting.append(task)
        return len(self._waiting) >= count

    def _attend(self, slot: Slot, has_mail: bool) -> None:
        is_alive = slot.process.is_alive()  # asked first, so that its last messages are not missed
        for message in slot.messages() if has_mail or not is_alive else ():
            self._receive(slot, message)
        if not is_alive:
            self._recover_from_crash(slot)
        elif time.monotonic() > slot.deadline and slot.task:
            self._dismiss(slot)
            limit = self._strands[slot.task.strand].timeout or 0.0
            message = f"no result within the time limit of {limit:g} s"
            self._recover(slot, slot.task, "timeout", message, limit)
        elif slot.usage:
            self._supply(slot)

    def _receive(self, slot: Slot, message: Any) -> None:
        if isinstance(message, Fatal):
            raise QsimError(message.message)
        if isinstance(message, Idle):
            if slot.task:
                self._is_quick[slot.task.strand] = message.task_seconds < _QUICK_SECONDS
            slot.usage, self._failed_starts = message, 0
            slot.begin_next()
        elif isinstance(message, Clock):
            slot.set_deadline(message.is_running)
        elif isinstance(message, TrueCurves) and slot.task:
            self._sink.add_truth(slot.task, message.curves)
            slot.task = slot.task._replace(with_truth=False)
        elif slot.task:
            self._sink.add_fits(slot.task, message.rows)
            slot.note(message)

    def _supply(self, slot: Slot) -> None:
        while self._has_waiting(1) and self._has_room(slot, self._waiting[0]):
            slot.send(self._waiting.popleft())
        if not slot.task:
            self._dismiss(slot)

    def _has_room(self, slot: Slot, task: Task) -> bool:
        if not slot.task:
            return True
        are_quick = all(self._is_quick.get(each.strand) for each in (slot.task, task))
        return are_quick and len(slot.ahead) < _MOST_AHEAD

    def _dismiss(self, slot: Slot) -> int:
        self._slots.remove(slot)
        self._waiting.extendleft(reversed(slot.ahead))
        if slot.usage:
            self.seconds.update(slot.usage.seconds)
            self.peak_bytes = max(self.peak_bytes, slot.usage.peak_bytes)
        return slot.stop()

    def _recover_from_crash(self, slot: Slot) -> None:
        code, task = self._dismiss(slot), slot.task
        if task is None:
            self._failed_starts += 1
            if self._failed_starts >= _MOST_FAILED_STARTS:
                raise QsimError(f"workers cannot start: each {_fate(code)}")
        elif code in _FROM_OUTSIDE and not task.was_killed:
            # It may be no fault of the fit's: a scheduler or a user ends processes this way too.
            self._requeue(task._replace(cells=tuple(slot.unreported), was_killed=True))
        else:
            self._recover(slot, task, "crashed", f"the worker {_fate(code)}", 0.0)

    def _recover(self, slot: Slot, task: Task, status: str, message: str, seconds: float) -> None:
        """Blame the fit that was running, or else run the batch's fits singly to find it."""
        rest = slot.unreported
        if slot.unfitted and (task.singly or len(task.cells) == 1):
            culprit = slot.unfitted[0]
            rows = fault_rows(self._strands[task.strand], culprit, status, message, seconds)
            self._sink.add_fits(task, {culprit: rows})
            rest = [cell for cell in rest if cell != culprit]
        self._requeue(task._replace(cells=tuple(rest), singly=True, with_truth=False, was_killed=False))

    def _requeue(self, task: Task) -> None:
        if task.cells:
            self._waiting.appendleft(task)


def _fate(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    hint = "; it may have run out of memory" if code == -9 else ""
    return f"was ended by signal {-code} ({signal.strsignal(-code)}){hint}"
