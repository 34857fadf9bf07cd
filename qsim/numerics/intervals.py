"""The sd and the equal-tailed interval of each row of draws."""

import numpy as np
from scipy import sparse


def summarise_rows(draws: np.ndarray, level: float) -> np.ndarray:
    """A (3, rows) array: the sd, and the interval's two ends as type 7 quantiles."""
    ends = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=1)
    return np.vstack([draws.std(axis=1, ddof=1), ends]).astype(float)


def summarise_product(matrix: sparse.csr_array, draws: np.ndarray, level: float) -> np.ndarray:
    """`summarise_rows(matrix @ draws)`, without holding that product whole."""
    matrix = matrix.astype(np.float32)
    starts = range(0, matrix.shape[0], 1000)
    return np.hstack([summarise_rows(matrix[start : start + 1000] @ draws, level) for start in starts])
