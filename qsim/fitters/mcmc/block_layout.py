"""Lay one block's rows and matrices out for its linear algebra."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from qsim.fitters.mcmc.curve import Curve, Positions
from qsim.fitters.mcmc.general import General, GeneralPart
from qsim.numerics.band import BAND, band_of
from qsim.numerics.cholesky import Pattern, analyse
from qsim.numerics.lane_arrays import indices_of, numbers_of, records_of
from qsim.numerics.sparse_rows import sparse_rows
from qsim.records.dataset import Covariates
from qsim.terms.spline import Spline

# Rows are summed by segment, and then the segments, all in single precision. Both sums must stay short.
_SHORT_SEGMENT, _MOST_FULL_SEGMENTS = 256, 128


def lay_out_curve(spline: Spline, previous: Spline | None, covariates: Covariates, is_last: bool) -> Curve:
    """`previous` is the curve of the block before, and `is_last` says that the next block holds none."""
    interval, local = spline.locate(covariates)
    order = np.argsort(interval, kind="stable")
    ordered = interval[order]
    rank = np.arange(len(order)) - np.searchsorted(ordered, ordered)
    starts = np.flatnonzero(rank % max(_SHORT_SEGMENT, len(order) // _MOST_FULL_SEGMENTS) == 0)
    # With no curve before it the cubics are zero, so any positions will do.
    on_previous = (part[order] for part in (previous or spline).locate(covariates))
    return Curve(
        segment_start=indices_of([*starts, len(order)]),
        interval=indices_of(ordered[starts]),
        place=indices_of(2 * order),
        powers=numbers_of(local[order, None] ** [1, 2], np.float32),
        on_previous=_positions(*on_previous),
        on_own=_positions(interval, local) if is_last else _NOWHERE,
        penalty=band_of(spline.penalty()),
    )


def _positions(interval: np.ndarray, local: np.ndarray) -> Positions:
    return Positions(indices_of(BAND * interval), numbers_of(local, np.float32))


def lay_out_general(
    basis: sparse.csr_array, penalty: sparse.csr_array, parts: Sequence[slice], is_one_map: bool
) -> General:
    rows, size = basis.shape
    is_line = size == 2 and basis.nnz == 2 * rows  # a block of slopes ends in a column of ones
    gram, numbers = _gram_sums(basis)
    pattern = analyse(numbers + abs(penalty))
    number_of_entry = numbers[pattern.row.values, pattern.column.values]
    residual_place = np.repeat(2 * np.arange(rows) + 1, np.diff(basis.indptr))
    gradient = sparse.csr_array((basis.data, (basis.indices, residual_place)), (size, 2 * rows))
    return General(
        gram=sparse_rows(gram),
        gradient=sparse_rows(gradient),
        basis=sparse_rows(basis),
        pattern=pattern,
        pattern_entry=indices_of(np.argsort(number_of_entry)[-gram.shape[0] :]),
        parts=records_of([_part(part, pattern, penalty, numbers) for part in parts], like=_NO_PART),
        neighbours=numbers_of(penalty.diagonal() if is_one_map else []),
        line=numbers_of(basis.data[::2] if is_line else [], np.float32),
    )


def _gram_sums(basis: sparse.csr_array) -> tuple[sparse.csr_array, sparse.csr_array]:
    """The matrix that sums the weights to the entries of G, and those entries' numbers in G, from 1."""
    rows, size = basis.shape
    columns, values = basis.indices.reshape(rows, -1).astype(np.int64), basis.data.reshape(rows, -1)
    lower, upper = np.tril_indices(columns.shape[1])
    keys = (columns[:, lower] - columns[:, upper]) * size + columns[:, upper]
    # The whole diagonal comes first, even where a column has no rows.
    keys, entry = np.unique(np.append(keys, np.arange(size)), return_inverse=True)
    products = (values[:, lower] * values[:, upper]).ravel()
    weight_place = np.repeat(2 * np.arange(rows), len(lower))
    sums = sparse.csr_array((products, (entry[:-size], weight_place)), (len(keys), 2 * rows))
    offset, column = np.divmod(keys, size)
    triangle = sparse.csr_array((np.arange(len(keys)) + 1, (column + offset, column)), (size, size))
    return sums, triangle.maximum(triangle.T)


def _part(own: slice, pattern: Pattern, penalty: sparse.csr_array, numbers: sparse.csr_array) -> GeneralPart:
    row, column = pattern.row.values, pattern.column.values
    inside = np.flatnonzero((own.start <= column) & (column < own.stop))
    values = penalty[row[inside], column[inside]]
    gram = numbers[:, own].tocsc().tocoo()
    return GeneralPart(
        penalty=sparse_rows(penalty[own, own]),
        penalty_entry=indices_of(inside[values != 0]),
        penalty_value=numbers_of(values[values != 0]),
        gram_row=indices_of(gram.row),
        gram_column=indices_of(gram.col),
        gram_entry=indices_of(gram.data - 1),
    )


# A block has the fields of both kinds, and these fill the one that it is not.
_NO_INDICES, _NO_ROWS = indices_of([]), sparse_rows(sparse.csr_array((0, 1)))
_NOWHERE = _positions(np.empty(0), np.empty(0))
_NO_PART = GeneralPart(_NO_ROWS, _NO_INDICES, numbers_of([]), _NO_INDICES, _NO_INDICES, _NO_INDICES)
NO_CURVE = Curve(
    _NO_INDICES, _NO_INDICES, _NO_INDICES, numbers_of([], np.float32), _NOWHERE, _NOWHERE, numbers_of([])
)
NO_GENERAL = General(
    gram=_NO_ROWS,
    gradient=_NO_ROWS,
    basis=_NO_ROWS,
    pattern=Pattern._make([_NO_INDICES] * len(Pattern._fields)),
    pattern_entry=_NO_INDICES,
    parts=records_of([], like=_NO_PART),
    neighbours=numbers_of([]),
    line=numbers_of([], np.float32),
)
