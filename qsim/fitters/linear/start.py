"""Where the simplex method starts. Any vertex would do, but from a near one few rows need watching."""

import numpy as np
from scipy import linalg

_STEPS = 10
_LEAST_DISTANCE = 1e-6  # keeps the rows' scales close enough for rounding not to pass for independence


def first_basis(matrix: np.ndarray, y: np.ndarray, tau: float, lengths: np.ndarray) -> np.ndarray:
    """Independent rows, one per column, near the best fit. `y` has a spread of 1."""
    columns = matrix.shape[1]
    distances = np.abs(_rough_residuals(matrix, y, tau)) / lengths
    near = max(np.partition(distances, columns)[columns], _LEAST_DISTANCE)
    # Elimination pivots on the largest entry that is left, so it prefers the rows that are scaled up.
    scaled = np.divide(matrix, (lengths * np.clip(distances, near, max(near, 1.0)))[:, None], order="F")
    _, swaps = linalg.lu_factor(scaled, overwrite_a=True, check_finite=False)
    order = np.arange(len(y))
    for position, other in enumerate(swaps):
        order[[position, other]] = order[[other, position]]
    return order[:columns]


def _rough_residuals(matrix: np.ndarray, y: np.ndarray, tau: float) -> np.ndarray:
    """Steepest descent, which suits orthogonal columns, with each step taken as far as the loss falls."""
    residuals = y - np.quantile(y, tau)
    for _ in range(_STEPS):
        pull = (tau - (residuals < 0)) @ matrix
        rates = matrix @ pull
        ahead = np.flatnonzero(np.where(residuals < 0, rates < 0, rates > 0))
        if not len(ahead):
            break
        distances = residuals[ahead] / rates[ahead]
        order = np.argsort(distances)
        crossed = np.searchsorted(np.cumsum(np.abs(rates[ahead][order]))[:-1], pull @ pull)
        residuals = residuals - distances[order[crossed]] * rates
    return residuals
