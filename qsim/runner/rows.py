"""The start of a row of `fits`: what is known before the fit is."""

import random
from typing import Any

from qsim.runner.design import Strand
from qsim.storage.journal import BATCH

Row = dict[str, Any]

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
