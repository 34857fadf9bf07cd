"""Positions for the regions of a map that has only neighbours."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from qsim.records.dataset import RegionMap

MOST_PIVOTS = 400
STRESS_STEPS = 60


def layout(regions: RegionMap) -> np.ndarray:
    """Points whose distances follow the steps between regions. A large map is measured from pivots."""
    size = len(regions.names)
    graph = sparse.csr_array((np.ones(len(regions.edges)), tuple(regions.edges.T)), (size, size))
    pivots = np.linspace(0, size - 1, min(size, MOST_PIVOTS)).round().astype(int)
    steps = csgraph.shortest_path(graph, directed=False, unweighted=True, indices=pivots).T
    steps[np.isinf(steps)] = steps[np.isfinite(steps)].max() + 1
    points = _classical_scaling(steps)
    return _relieve_stress(points, steps) if size <= MOST_PIVOTS else points


def _classical_scaling(steps: np.ndarray) -> np.ndarray:
    squares = steps**2 - np.mean(steps**2, axis=0)
    vectors, lengths, _ = np.linalg.svd(squares - squares.mean(axis=1, keepdims=True), full_matrices=False)
    return vectors[:, :2] * np.sqrt(lengths[:2] / 2)


def _relieve_stress(points: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Classical scaling heaps neighbours on one another. Stress majorisation parts them."""
    place = points @ [1, 1j] + 0.01 * np.exp(1j * np.arange(len(points)))
    weights = np.divide(1, steps**2, out=np.zeros_like(steps), where=steps > 0)
    weights /= weights.sum(axis=1, keepdims=True)
    for _ in range(STRESS_STEPS):
        apart = place[:, None] - place
        wanted = place + steps * apart / np.maximum(np.abs(apart), 1e-9)
        place = np.sum(weights * wanted, axis=1)
    return np.column_stack([place.real, place.imag])
