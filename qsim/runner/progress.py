"""A progress bar on a terminal, a changing line in a notebook, and a line now and then in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from qsim.writers.text import count, duration

_LOG_SECONDS = 60.0
_REDRAW_SECONDS = 0.5


def say(text: str) -> None:
    print(f"qsim: {text}", file=sys.stderr, flush=True)


class _Tally:
    def __init__(self, total: int) -> None:
        self.total, self.done, self.faults = total, 0, 0
        self.started = self.logged = time.monotonic()

    def __str__(self) -> str:
        return self.describe(with_forecast=True)

    def describe(self, with_forecast: bool) -> str:
        elapsed = time.monotonic() - self.started
        parts = [f"{self.done:,} of {count(self.total, 'fit')} in {duration(elapsed)}"]
        if self.faults:
            parts.append(f"{self.faults:,} failed")
        if with_forecast and 0 < self.done < self.total:
            parts.append(f"about {duration(elapsed * (self.total / self.done - 1))} left")
        return ", ".join(parts)

    def advance(self, fits: int, faults: int) -> None:
        self.done += fits
        self.faults += faults

    def advance_and_log(self, fits: int, faults: int) -> None:
        self.advance(fits, faults)
        if time.monotonic() > self.logged + _LOG_SECONDS:
            self.logged = time.monotonic()
            say(str(self))

    def advance_and_overwrite(self, fits: int, faults: int) -> None:
        self.advance(fits, faults)
        if time.monotonic() > self.logged + _REDRAW_SECONDS:
            self.logged = time.monotonic()
            print(f"\r{self!s:<80}", end="", file=sys.stderr, flush=True)


@contextmanager
def showing_progress(total: int, is_shown: bool) -> Iterator[Callable[[int, int], None]]:
    """Give a function to call with the number of fits that have ended, and of those that failed."""
    tally = _Tally(total)
    if not is_shown:
        yield tally.advance
        return
    if "ipykernel" in sys.modules:
        yield tally.advance_and_overwrite
        print(f"\r{'':<80}\r", end="", file=sys.stderr)
    elif sys.stderr.isatty():
        with _bar(tally):
            yield tally.advance
    else:
        yield tally.advance_and_log
    say(tally.describe(with_forecast=False))


@contextmanager
def _bar(tally: _Tally) -> Iterator[None]:
    from rich.console import Console
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table

    def draw() -> Table:
        line = Table.grid(padding=(0, 1))
        line.add_row(ProgressBar(tally.total, tally.done, width=24), str(tally))
        return line

    with Live(console=Console(stderr=True), get_renderable=draw, transient=True, redirect_stdout=False):
        yield
