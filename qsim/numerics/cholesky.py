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

# The diagonal is raised by this share, which is more than rounding errors can take from a pivot.
RIDGE = 1e-14


class Pattern(NamedTuple):
    """Where a factor has entries: first the whole diagonal, then each column's others in `order`."""

    order: Buffer  # of elimination
    column_start: Buffer
    row: Buffer  # of each entry
    column: Buffer  # of each entry
    target: Buffer  # for each pair of entries in one column: the entry that their product is taken from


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
    size, counts = len(columns), [len(rows) - 1 for rows in columns]
    start = np.cumsum([size, *counts])
    rank = np.argsort(order)
    row = np.array([*rank, *(row for rows in columns for row in rows[1:])])
    column = np.append(rank, np.repeat(np.arange(size), counts))
    pairs = [np.add(np.triu_indices(count), first) for first, count in zip(start, counts, strict=False)]
    upper, lower = row[np.concatenate(pairs, axis=1)]
    keys = column * size + row
    by_key = np.argsort(keys)
    return Pattern(
        order=indices_of(order),
        column_start=indices_of(start),
        row=indices_of(order[row]),
        column=indices_of(order[column]),
        target=indices_of(by_key[np.searchsorted(keys[by_key], upper * size + lower)]),
    )


@step
def factorise(pattern: Pattern, factor: Buffer, floor: Lanes) -> None:
    """Turn a matrix, laid out as the pattern says, into its factor `L = U D`, where U has a unit diagonal.

    The inverse of D takes the diagonal's place. No pivot falls below `floor`, so a matrix that is singular
    within its rounding error still factorises.
    """
    for pivot in range(len(pattern.order)):
        factor[pivot] *= 1 + RIDGE
    targets = pattern.target
    for index in range(len(pattern.order)):
        pivot = pattern.order[index]
        inverse = 1 / maximum(factor[pivot], floor)
        column = factor[pattern.column_start[index] : pattern.column_start[index + 1]]
        for entry in range(len(column)):
            multiplier = column[entry] * inverse
            for other in range(len(column) - entry):
                factor[targets[other]] -= multiplier * column[entry + other]
            targets = targets[len(column) - entry :]
            column[entry] = multiplier
        factor[pivot] = sqrt(inverse)


@step
def solve_lower(pattern: Pattern, factor: Buffer, vector: Buffer) -> None:
    """Replace `vector` by `inverse(L) @ vector`."""
    for entry in range(len(pattern.order), len(pattern.row)):
        vector[pattern.row[entry]] -= factor[entry] * vector[pattern.column[entry]]
    for pivot in range(len(pattern.order)):
        vector[pivot] *= factor[pivot]


@step
def solve_upper(pattern: Pattern, factor: Buffer, vector: Buffer) -> None:
    """Replace `vector` by `inverse(L.T) @ vector`."""
    for index in range(len(pattern.order) - 1, -1, -1):
        pivot = pattern.order[index]
        value = vector[pivot] * factor[pivot]
        for entry in range(pattern.column_start[index + 1] - 1, pattern.column_start[index] - 1, -1):
            value -= factor[entry] * vector[pattern.row[entry]]
        vector[pivot] = value
