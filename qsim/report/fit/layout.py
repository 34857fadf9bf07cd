"""Positions for the regions of a map that has only neighbours."""

import numpy as np

from qsim.numerics.scaling import principal_axes, steps_from_landmarks
from qsim.records.dataset import RegionMap

MOST_LANDMARKS = 400
STRESS_STEPS = 60


def layout(regions: RegionMap) -> np.ndarray:
    """Points whose distances follow the steps between regions. A large map is measured from landmarks."""
    size = len(regions.names)
    steps = steps_from_landmarks(size, regions.edges, MOST_LANDMARKS)
    steps[np.isinf(steps)] = steps[np.isfinite(steps)].max() + 1  # islands lie apart from the rest
    axes, lengths = principal_axes(steps)
    return _relieve_stress(axes * lengths, steps) if size <= MOST_LANDMARKS else axes * lengths


def _relieve_stress(points: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Classical scaling heaps neighbours on one another. Stress majorisation parts them."""
    # Points are complex numbers here, each nudged in its own direction so that no two coincide.
    place = points @ [1, 1j] + 0.01 * np.exp(1j * np.arange(len(points)))
    weights = np.divide(1, steps**2, out=np.zeros_like(steps), where=steps > 0)
    weights /= weights.sum(axis=1, keepdims=True)
    for _ in range(STRESS_STEPS):
        apart = place[:, None] - place
        wanted = place + steps * apart / np.maximum(np.abs(apart), 1e-9)
        place = np.sum(weights * wanted, axis=1)
    return np.column_stack([place.real, place.imag])
