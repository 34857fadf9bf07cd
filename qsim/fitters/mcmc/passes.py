"""The two passes over the rows that each block makes in a sweep. Most of the sampler's time goes here.

`gather` sums the Gram matrix `Z'WZ` and the gradient `Z'W r`. `apply_change` takes `Z @ change` from r.
"""

from typing import NamedTuple

import numpy as np

from qsim.numerics.jit import inline, step
from qsim.numerics.lane_arrays import Buffer
from qsim.numerics.lanes import Lanes, double, single
from qsim.numerics.sparse_rows import SparseRows, row_count, row_product
from qsim.terms.spline import PIECES

BAND = 4  # a spline's Gram entry (column + offset, column) lies at BAND * column + offset

_PAIRS = np.triu_indices(BAND)
_PAIR_ENTRY = BAND * _PAIRS[0] + _PAIRS[1] - _PAIRS[0]
_PAIR_POLYNOMIALS = np.array(
    [np.convolve(PIECES[:, i], PIECES[:, j]) for i, j in zip(*_PAIRS, strict=True)], np.float32
)
# A ridge safely above the moments' rounding error. Where the data leave a direction almost free, a Gram
# matrix that came out too small there would make the chain overshoot without bound.
_PAIR_POLYNOMIALS[_PAIRS[0] == _PAIRS[1], 0] += 1e-6
_PIECES = PIECES.astype(np.float32)


class SplineRows(NamedTuple):
    """A spline's rows, in segments that lie within one knot interval each."""

    segment_start: Buffer
    interval: Buffer  # of each segment
    place: Buffer  # of each row's weight in `Likelihood.rows`
    local: Buffer  # each row's local coordinate


class GeneralRows(NamedTuple):
    """The rows of any other block. The first two matrices apply to `Likelihood.rows`."""

    gram: SparseRows
    gradient: SparseRows
    basis: SparseRows


@step
def gather_spline(spline: SplineRows, rows: Buffer, gram: Buffer, gradient: Buffer) -> None:
    """B-splines are cubic within an interval, so eleven weighted moments there give all their products."""
    for entry in range(len(gram)):
        gram[entry] = 0
    for column in range(len(gradient)):
        gradient[column] = 0
    for segment in range(len(spline.interval)):
        weights, residuals = _moments(spline, segment, rows)
        first = spline.interval[segment]
        for pair in range(len(_PAIR_ENTRY)):
            gram[BAND * first + _PAIR_ENTRY[pair]] += double(_combine_seven(_PAIR_POLYNOMIALS[pair], weights))
        for offset in range(BAND):
            gradient[first + offset] += double(_combine_four(_PIECES[:, offset], residuals))


@inline
def _moments(spline: SplineRows, segment: int, rows: Buffer) -> tuple[tuple[Lanes, ...], tuple[Lanes, ...]]:
    """The sums of `weight * x**k` up to k = 6, and of `weight * residual * x**k` up to k = 3."""
    w0 = w1 = w2 = w3 = w4 = w5 = w6 = r0 = r1 = r2 = r3 = single(0)
    for index in range(spline.segment_start[segment], spline.segment_start[segment + 1]):
        x, row = single(spline.local[index]), rows[spline.place[index] :]
        square = x * x
        weight, residual = row[0], row[1]
        r0, r1 = r0 + residual, r1 + residual * x
        residual *= square
        r2, r3 = r2 + residual, r3 + residual * x
        w0, w1 = w0 + weight, w1 + weight * x
        weight *= square
        w2, w3 = w2 + weight, w3 + weight * x
        weight *= square
        w4, w5, w6 = w4 + weight, w5 + weight * x, w6 + weight * square
    return (w0, w1, w2, w3, w4, w5, w6), (r0, r1, r2, r3)


@inline
def _combine_four(factors: np.ndarray, values: tuple[Lanes, ...]) -> Lanes:
    return factors[0] * values[0] + factors[1] * values[1] + factors[2] * values[2] + factors[3] * values[3]


@inline
def _combine_seven(factors: np.ndarray, values: tuple[Lanes, ...]) -> Lanes:
    return (
        _combine_four(factors, values)
        + factors[4] * values[4]
        + factors[5] * values[5]
        + factors[6] * values[6]
    )


@step
def apply_spline(spline: SplineRows, change: Buffer, rows: Buffer) -> None:
    for segment in range(len(spline.interval)):
        at = change[spline.interval[segment] :]
        local = single(at[0]), single(at[1]), single(at[2]), single(at[3])
        constant, slope = _combine_four(_PIECES[0], local), _combine_four(_PIECES[1], local)
        square, cube = _combine_four(_PIECES[2], local), _combine_four(_PIECES[3], local)
        for index in range(spline.segment_start[segment], spline.segment_start[segment + 1]):
            x, row = single(spline.local[index]), rows[spline.place[index] :]
            row[1] -= row[0] * (constant + x * (slope + x * (square + x * cube)))


@step
def gather_general(general: GeneralRows, rows: Buffer, gram: Buffer, gradient: Buffer) -> None:
    for entry in range(len(gram)):
        gram[entry] = row_product(general.gram, entry, rows)
    for column in range(len(gradient)):
        gradient[column] = row_product(general.gradient, column, rows)


@step
def apply_general(general: GeneralRows, change: Buffer, rows: Buffer) -> None:
    for row in range(row_count(general.basis)):
        rows[2 * row + 1] -= rows[2 * row] * single(row_product(general.basis, row, change))
