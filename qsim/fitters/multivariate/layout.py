"""Lay the columns of a design out in blocks, for some number of responses."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from qsim.fitters.multivariate.coefficients import Block
from qsim.numerics.cholesky import analyse
from qsim.numerics.lane_arrays import indices_of, numbers_of

# Coefficients in a block. Its factorisation costs their cube, so the larger size needs rows that cost more.
_SMALL_BLOCK, _LARGE_BLOCK = 64, 160


@dataclass(frozen=True, eq=False)
class Layout:
    matrix: np.ndarray  # (rows, columns): a constant, and then the effects
    sizes: np.ndarray  # of the effects
    responses: int
    blocks: list[Block]

    @property
    def effects(self) -> np.ndarray:
        """Where each effect of each response starts and stops in B."""
        stops = 1 + np.cumsum(self.sizes) + self.matrix.shape[1] * np.arange(self.responses)[:, None]
        return np.stack([stops - self.sizes, stops], axis=-1).reshape(-1, 2)


def lay_out(matrix: np.ndarray, sizes: np.ndarray, responses: int) -> Layout:
    # The variances of all responses' effects are followed by one that the intercepts share.
    variance = np.repeat(np.arange(responses * len(sizes)).reshape(responses, -1), sizes, axis=1)
    variance = np.column_stack([np.full(responses, responses * len(sizes)), variance])
    blocks = [_block(matrix, columns, variance) for columns in _group_columns(matrix, responses)]
    return Layout(matrix, sizes, responses, blocks)


def _group_columns(matrix: np.ndarray, responses: int) -> list[np.ndarray]:
    """As few blocks as are affordable. Columns that are alike trade off, so they go into the same one."""
    rows, columns = matrix.shape
    most = max(int(np.clip(3 * rows / responses**2, _SMALL_BLOCK, _LARGE_BLOCK)) // responses, 4)
    if columns <= most:
        return [np.arange(columns)]
    from scipy.cluster import hierarchy

    directions = matrix / np.maximum(np.linalg.norm(matrix, axis=0), np.finfo(float).tiny)
    distances = 1 - np.abs(directions.T @ directions)[np.triu_indices(columns, 1)]
    order = hierarchy.leaves_list(hierarchy.linkage(np.maximum(distances, 0), "average"))
    return np.array_split(order, math.ceil(columns / most))


def _block(matrix: np.ndarray, columns: np.ndarray, variance: np.ndarray) -> Block:
    responses, width = len(variance), len(columns)
    pattern = analyse(sparse.csr_array(np.ones((responses * width,) * 2)))
    response, column = np.divmod([pattern.row.values, pattern.column.values], width)
    return Block(
        x=numbers_of(matrix[:, columns].T),
        column_sums=numbers_of(matrix[:, columns].sum(axis=0)),
        place=indices_of(matrix.shape[1] * np.arange(responses)[:, None] + columns),
        variance=indices_of(variance[:, columns]),
        pattern=pattern,
        precision_entry=indices_of(response[0] * responses + response[1]),
        gram_entry=indices_of(column.max(axis=0) * width + column.min(axis=0)),
    )
