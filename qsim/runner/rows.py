"""Rows of `fits` on their way to the journal. Whatever a plug-in gives or raises must be storable."""

import random
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from qsim.errors import QsimError
from qsim.fitters.plugins.loader import MODULE_PREFIX
from qsim.runner.design import Strand
from qsim.storage.columns import OUTCOME, ROW_KEYS, aside
from qsim.storage.journal import BATCH

Row = dict[str, Any]

_TAKEN = {*ROW_KEYS, *OUTCOME, "effects", "estimates", "scenario", "scenario_id", "method", "method_id"}
_LONGEST_TEXT = 4_000
_random = random.Random()  # its own, since plug-ins seed the global one


def new_batch() -> int:
    """A mark for fits that share their CPU time."""
    return _random.getrandbits(63)


def blank_rows(strand: Strand, cell: int, batch: int) -> dict[str, Row]:
    """The rows of one cell, by response. `response` stays null where a scenario has only one."""
    several = len(strand.scenario.formula.responses) > 1
    return {
        response: {"tau": tau, "response": response if several else None, BATCH: batch}
        for response, tau in strand.batch.cells[cell].levels.items()
    }


def fault_rows(strand: Strand, cell: int, status: str, message: str, seconds: float = 0.0) -> list[Row]:
    rows = blank_rows(strand, cell, new_batch()).values()
    return [row | {"status": status, "message": message, "seconds": seconds / len(rows)} for row in rows]


def explain(error: BaseException) -> str:
    """An error in one line or a few, with the place where the user's code raised it."""
    if isinstance(error, QsimError):
        return storable_text(str(error))
    frames = [
        f" ({Path(frame.f_code.co_filename).name}, line {line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").startswith(MODULE_PREFIX)
    ]
    return storable_text(f"{type(error).__name__}: {error}") + "".join(frames[-1:])


def storable_diagnostics(values: Mapping[str, Any], metrics: Mapping[str, Any]) -> dict[str, Any]:
    """As scalars, under names that no key or metric has. A leading dot marks the journal's own columns."""
    plain = {}
    for key, value in values.items():
        name = storable_text(str(key)).lstrip(".")
        plain[aside(name) if name in _TAKEN or name in metrics else name] = _scalar(value)
    return plain


def _scalar(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray) and value.size == 1:
        value = value.item()
    if type(value) is int and abs(value) >= 2**63:
        return float(value)
    return value if value is None or type(value) in (bool, int, float) else storable_text(str(value))


def storable_text(text: str) -> str:
    return text[:_LONGEST_TEXT].encode(errors="replace").decode()
