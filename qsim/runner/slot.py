"""One worker as its supervisor sees it: the process, its tasks, and when its next result is due."""

import math
import signal
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from multiprocessing import Pipe
from typing import Any

from joblib.externals.loky.backend.process import LokyProcess

from qsim.runner.design import Strand
from qsim.runner.schedule import Task
from qsim.runner.signals import handling
from qsim.runner.worker import Fitted, Idle, kill_tree, serve

_ONE_THREAD = dict.fromkeys(
    [f"{library}_NUM_THREADS" for library in ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMBA", "NUMEXPR")]
    + ["VECLIB_MAXIMUM_THREADS"],
    "1",
)
_SET_UP_SECONDS = 600.0  # added to a time limit while data are generated or kernels compiled


class Slot:
    def __init__(self, strands: Sequence[Strand], arguments: tuple[Any, ...]) -> None:
        """Start a worker. `arguments` are those of `serve`, after its connection."""
        self._strands = strands
        self.connection, theirs = Pipe()
        self.process = LokyProcess(target=serve, args=(theirs, *arguments), env=_ONE_THREAD)
        with handling([signal.SIGINT], signal.SIG_IGN):  # inherited, so Ctrl-C cannot break its imports
            self.process.start()
        theirs.close()
        self.task: Task | None = None
        self.ahead: deque[Task] = deque()  # sent, but not begun
        self.unfitted: list[int] = []  # of the task's cells
        self.unreported: list[int] = []  # those too whose rows wait for the rest of their group
        self.deadline = math.inf
        self.usage: Idle | None = None  # None until the worker has started up

    def messages(self) -> Iterator[Any]:
        with suppress(EOFError, OSError):
            while self.connection.poll():
                yield self.connection.recv()

    def send(self, task: Task) -> None:
        self.ahead.append(task)
        if not self.task:
            self.begin_next()
        with suppress(OSError):  # if it has just died, the next tick finds out
            self.connection.send(task)

    def begin_next(self) -> None:
        self.task = self.ahead.popleft() if self.ahead else None
        cells = self.task.cells if self.task else ()
        self.unfitted, self.unreported, self.deadline = list(cells), list(cells), math.inf
        self.set_deadline(is_fitting=False)

    def note(self, fitted: Fitted) -> None:
        self.unfitted.remove(fitted.cell)
        self.unreported = [cell for cell in self.unreported if cell not in fitted.rows]
        self.set_deadline(is_fitting=True)

    def set_deadline(self, is_fitting: bool) -> None:
        """For the next result. A batch may take as long as all its open fits together."""
        if self.task and (limit := self._strands[self.task.strand].timeout):
            fits = 1 if self.task.singly else max(len(self.unfitted), 1)
            self.deadline = time.monotonic() + limit * fits + (0.0 if is_fitting else _SET_UP_SECONDS)

    def stop(self) -> int:
        """Kill the worker if it still lives, and give its exit code."""
        if self.process.is_alive():
            kill_tree(self.process.pid)
        self.process.join()
        self.connection.close()
        return self.process.exitcode
