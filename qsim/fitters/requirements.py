"""What several methods ask of a problem."""

import numpy as np

from qsim.errors import InputError
from qsim.terms.design import Design

MOST_DENSE_COEFFICIENTS = 2_000
MOST_DENSE_CELLS = 100_000_000


def require_varying(response: np.ndarray, name: str) -> None:
    if np.ptp(response) == 0:
        raise InputError(f"the response '{name}' has the same value in every row")


def require_dense_size(method: str, design: Design, rows: int) -> None:
    """For a method that holds the design as a dense matrix."""
    if design.size > MOST_DENSE_COEFFICIENTS or design.size * rows > MOST_DENSE_CELLS:
        widest = max(design.terms, key=lambda term: term.size)
        raise InputError(
            f"{method}: {design.size:,} coefficients on {rows:,} rows are past its limits of "
            f"{MOST_DENSE_COEFFICIENTS:,} coefficients and {MOST_DENSE_CELLS:,} cells; "
            f"{widest.name} has {widest.size:,}"
        )
