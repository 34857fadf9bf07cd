"""The signals that ask a run to stop."""

import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from qsim.errors import QsimError


class StoppedError(QsimError):
    """A signal ended the run early. All that was finished is stored."""

    def __init__(self, number: int) -> None:
        name = signal.Signals(number).name
        super().__init__(f"stopped by {name}. Finished fits are stored; the same command goes on from here")
        self.signal = number


def named(*names: str) -> list[signal.Signals]:
    """Those of these signals that the system has."""
    return [getattr(signal, name) for name in names if hasattr(signal, name)]


@contextmanager
def handling(numbers: Iterable[int], handler: Any) -> Iterator[None]:
    """Change some handlers for a while. Python lets only the main thread do so."""
    is_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handler) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous or signal.SIG_DFL)


@contextmanager
def catching_stops() -> Iterator[list[int]]:
    """Only note the signals as they come, so that the run can end between two records."""
    caught: list[int] = []
    stops = named("SIGINT", "SIGTERM", "SIGUSR1")
    # Under nohup a hang-up is ignored, and must stay so.
    stops += [number for number in named("SIGHUP") if signal.getsignal(number) is not signal.SIG_IGN]
    with handling(stops, lambda number, _: caught.append(number)):
        yield caught
