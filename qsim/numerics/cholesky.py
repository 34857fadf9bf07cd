"""Sparse Cholesky factors in lanes: one symbolic analysis, then many factorisations and solves.

Vectors keep their own order throughout. Only the pattern knows the order of elimination.
"""

import functools
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import SuperLU, splu

from qsim.numerics.jit import step
from qsim.numerics.lane_arrays import Buffer, indices_of
from qsim.numerics.lanes import Lanes, maximum, sqrt

# A pivot smaller than this share of its diagonal entry is rounding error.
_SMALLEST_PIVOT = 1e-14


class Pattern(NamedTuple):
    """Where a factor has entries. They lie column by column, in order of elimination, the diagonal first."""

    column_start: Buffer
    row: Buffer  # of each entry
    column: Buffer  # of each entry
    product_start: Buffer  # of each entry: the products to take from it, as ...
    left: Buffer  # ... pairs of earlier entries
    right: Buffer
    row_start: Buffer  # the entries again, row by row and without the diagonal, ...
    row_entry: Buffer
    row_column: Buffer  # ... and the column of each


def symmetric_lu(matrix: sparse.sparray) -> SuperLU:
    """SciPy's factorisation of a positive definite matrix, in a minimum-degree order and without pivoting."""
    options = {"SymmetricMode": True}
    return splu(sparse.csc_array(matrix), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options=options)


def analyse(matrix: sparse.sparray) -> Pattern:
    """The pattern of the factor of any symmetric matrix that has entries where this one has."""
    links = sparse.csr_array(matrix)
    links.sort_indices()
    return _analyse(links.indptr.astype(np.int64).tobytes(), links.indices.astype(np.int64).tobytes())


@functools.lru_cache(maxsize=16)
def _analyse(start_bytes: bytes, index_bytes: bytes) -> Pattern:
    start, index = np.frombuffer(start_bytes, np.int64), np.frombuffer(index_bytes, np.int64)
    size = len(start) - 1
    links = sparse.csr_array((np.ones(len(index)), index, start), (size, size))
    order = np.argsort(symmetric_lu(links + size * sparse.eye_array(size)).perm_c)
    # Columns of one height in the elimination tree are independent, so the processor can overlap them.
    order = order[np.argsort(_heights(_fill(links[order][:, order])), kind="stable")]
    return _pattern(_fill(links[order][:, order]), order)


def _fill(links: sparse.csr_array) -> list[list[int]]:
    """The rows of each column of the factor, the diagonal first."""
    columns = [set(rows.tolist()) for rows in np.split(links.indices, links.indptr[1:-1])]
    filled = []
    for pivot, rows in enumerate(columns):
        below = sorted(row for row in rows if row > pivot)
        if below:
            columns[below[0]].update(below)
        filled.append([pivot, *below])
    return filled


def _heights(columns: list[list[int]]) -> list[int]:
    heights = [0] * len(columns)
    for pivot, *below in columns:
        if below:
            heights[below[0]] = max(heights[below[0]], heights[pivot] + 1)
    return heights


def _pattern(columns: list[list[int]], order: np.ndarray) -> Pattern:
    size, counts = len(columns), [len(rows) for rows in columns]
    start = np.cumsum([0, *counts])
    row, column = np.concatenate(columns), np.repeat(np.arange(size), counts)
    pairs = [
        np.add(np.tril_indices(count - 1), first + 1) for first, count in zip(start, counts, strict=False)
    ]
    left, right = np.concatenate(pairs, axis=1)
    target = np.searchsorted(column * size + row, row[right] * size + row[left])
    by_target = np.argsort(target, kind="stable")
    off_diagonal = np.flatnonzero(row != column)
    by_row = off_diagonal[np.argsort(row[off_diagonal], kind="stable")]
    return Pattern(
        column_start=indices_of(start),
        row=indices_of(order[row]),
        column=indices_of(order[column]),
        product_start=indices_of(np.searchsorted(target[by_target], np.arange(len(row) + 1))),
        left=indices_of(left[by_target]),
        right=indices_of(right[by_target]),
        row_start=indices_of(np.searchsorted(row[by_row], np.arange(size + 1))),
        row_entry=indices_of(by_row),
        row_column=indices_of(order[column[by_row]]),
    )


@step
def factorise(pattern: Pattern, factor: Buffer, floor: Lanes) -> None:
    """Turn a matrix, laid out as the pattern says, into L. The diagonal is stored inverted.

    No pivot falls below `floor`, so a matrix that is singular within its rounding error still factorises.
    """
    for pivot in range(len(pattern.column_start) - 1):
        diagonal = pattern.column_start[pivot]
        square = factor[diagonal]
        for product in range(pattern.product_start[diagonal], pattern.product_start[diagonal + 1]):
            earlier = factor[pattern.left[product]]
            square -= earlier * earlier
        inverse = 1 / sqrt(maximum(square, floor + _SMALLEST_PIVOT * factor[diagonal]))
        factor[diagonal] = inverse
        for entry in range(diagonal + 1, pattern.column_start[pivot + 1]):
            value = factor[entry]
            for product in range(pattern.product_start[entry], pattern.product_start[entry + 1]):
                value -= factor[pattern.left[product]] * factor[pattern.right[product]]
            factor[entry] = value * inverse


@step
def solve_lower(pattern: Pattern, factor: Buffer, vector: Buffer) -> None:
    """Replace `vector` by `inverse(L) @ vector`."""
    for pivot in range(len(pattern.column_start) - 1):
        diagonal = pattern.column_start[pivot]
        value = vector[pattern.row[diagonal]]
        for index in range(pattern.row_start[pivot], pattern.row_start[pivot + 1]):
            value -= factor[pattern.row_entry[index]] * vector[pattern.row_column[index]]
        vector[pattern.row[diagonal]] = value * factor[diagonal]


@step
def solve_upper(pattern: Pattern, factor: Buffer, vector: Buffer) -> None:
    """Replace `vector` by `inverse(L.T) @ vector`."""
    for pivot in range(len(pattern.column_start) - 2, -1, -1):
        diagonal = pattern.column_start[pivot]
        value = vector[pattern.row[diagonal]]
        for entry in range(pattern.column_start[pivot + 1] - 1, diagonal, -1):
            value -= factor[entry] * vector[pattern.row[entry]]
        vector[pattern.row[diagonal]] = value * factor[diagonal]
