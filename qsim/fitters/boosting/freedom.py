"""The penalty weight lambda that gives a learner its degrees of freedom, `trace(2S - SS)`."""

from collections.abc import Callable

import numpy as np
from numpy.polynomial import Chebyshev
from numpy.typing import ArrayLike

_NEGLIGIBLE = 1e-13  # an eigenvalue this far below the largest is rounding error
_NODES = 12
_WINDOW = 0.5  # the half-width, in log lambda, of one interpolation
_TRUSTED = 0.4  # derivatives are poor at the window's ends
_MOST_STEPS = 200


def attainable(df: float, rank: ArrayLike) -> np.ndarray:
    """A learner cannot have more freedom than its rank, and it reaches that only without any penalty."""
    return np.minimum(df, np.maximum(rank, 1) - 0.01)


def without_noise(eigenvalues: np.ndarray) -> np.ndarray:
    return np.where(eigenvalues > _NEGLIGIBLE * eigenvalues.max(axis=-1, keepdims=True), eigenvalues, 0.0)


def penalty_from_eigenvalues(eigenvalues: np.ndarray, df: float) -> np.ndarray:
    """Lambda of a ridge penalty, for each row of eigenvalues of Z'WZ."""
    target = attainable(df, np.count_nonzero(eigenvalues, axis=1))
    # Any penalty suits no data.
    eigenvalues = np.where(eigenvalues.any(axis=1, keepdims=True), eigenvalues, 1.0)
    inverse = np.zeros(len(eigenvalues))
    # Freedom is concave in 1 / lambda, so Newton's method climbs to the root from 0 without passing it.
    for _ in range(_MOST_STEPS):
        rest = 1 / (1 + inverse[:, None] * eigenvalues)
        shortfall = target - (inverse[:, None] * eigenvalues * rest * (1 + rest)).sum(axis=1)
        if shortfall.max() < 1e-13 * df:
            break
        inverse += shortfall / (2 * eigenvalues * rest * rest * rest).sum(axis=1)
    return 1 / inverse


def penalty_from_determinant(log_determinant: Callable[[float], float], df: float, guess: float) -> float:
    """Lambda from `F = log det(K + Z'WZ / lambda)` alone, which a sparse factorisation gives cheaply.

    As a function of `x = -log lambda`, F' is the trace of S and F'' that of S - SS, so the degrees of freedom
    are F' + F''. F is analytic within pi of the real line, and a short interpolation is exact to rounding.
    """
    centre = -np.log(guess)
    for _ in range(_MOST_STEPS):
        curve = Chebyshev.interpolate(
            lambda points: np.array([log_determinant(np.exp(-point)) for point in points]),
            _NODES - 1,
            (centre - _WINDOW, centre + _WINDOW),
        )
        excess = curve.deriv(1) + curve.deriv(2) - df
        low, high = centre - _TRUSTED, centre + _TRUSTED
        if excess(low) <= 0 <= excess(high):
            return float(np.exp(-_root(excess, low, high)))
        # Freedom grows at most in proportion to 1 / lambda, so this move cannot pass the root.
        nearest = low if excess(low) > 0 else high
        centre = nearest - np.log(max(excess(nearest) / df + 1, 1e-3))
    return float(np.exp(-centre))


def _root(rising: Chebyshev, low: float, high: float) -> float:
    """Newton's method, since importing scipy.optimize takes as long as a small fit."""
    point, slope = (low + high) / 2, rising.deriv()
    for _ in range(_MOST_STEPS):
        last, point = point, min(max(point - rising(point) / slope(point), low), high)
        if abs(point - last) < 1e-10:  # the error that is left is about its square
            break
    return point
