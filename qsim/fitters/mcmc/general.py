"""The linear algebra of any block but a curve, on sparse matrices."""

from typing import NamedTuple

from qsim.numerics.cholesky import Pattern, factorise
from qsim.numerics.jit import inline, step
from qsim.numerics.lane_arrays import Buffer
from qsim.numerics.lanes import Lanes, single
from qsim.numerics.sparse_rows import SparseRows, row_count, row_product
from qsim.numerics.vectors import clear


class GeneralPart(NamedTuple):
    """One effect's share of the two matrices."""

    penalty: SparseRows  # K's rows for it
    penalty_entry: Buffer  # where the factor's pattern holds them ...
    penalty_value: Buffer  # ... and their values there
    gram_row: Buffer  # the entries of G in its columns
    gram_column: Buffer
    gram_entry: Buffer


class General(NamedTuple):
    """The Gram matrix G is kept as the entries of its lower triangle, the diagonal first."""

    gram: SparseRows  # these two apply to `Likelihood.rows`
    gradient: SparseRows
    basis: SparseRows
    pattern: Pattern
    pattern_entry: Buffer  # of each entry of G
    parts: Buffer
    neighbours: Buffer  # the diagonal of K, if the block is a map in one piece; else empty
    line: Buffer  # the covariate, if the block is one slope; else empty


@step
def gather_general(general: General, rows: Buffer, gram: Buffer, gradient: Buffer) -> None:
    """Sum `Z'WZ` and `Z'W r`."""
    for entry in range(row_count(general.gram)):
        gram[entry] = row_product(general.gram, entry, rows)
    for column in range(len(gradient)):
        gradient[column] = row_product(general.gradient, column, rows)


@inline
def factorise_general(
    general: General, gram: Buffer, inverse_variances: Buffer, floor: Lanes, factor: Buffer
) -> None:
    clear(factor[: len(general.pattern.row)])
    for entry in range(len(general.pattern_entry)):
        factor[general.pattern_entry[entry]] = gram[entry]
    for index in range(len(general.parts)):
        part, inverse_variance = general.parts[index], inverse_variances[index]
        for entry in range(len(part.penalty_entry)):
            factor[part.penalty_entry[entry]] += part.penalty_value[entry] * inverse_variance
    factorise(general.pattern, factor, floor)


@step
def multiply_general(part: GeneralPart, gram: Buffer, own: Buffer, penalised: Buffer, fitted: Buffer) -> None:
    """Multiply one effect's coefficients by K and by G."""
    for row in range(row_count(part.penalty)):
        penalised[row] = row_product(part.penalty, row, own)
    clear(fitted)
    for index in range(len(part.gram_entry)):
        fitted[part.gram_row[index]] += gram[part.gram_entry[index]] * own[part.gram_column[index]]


@step
def apply_general(general: General, change: Buffer, rows: Buffer) -> None:
    """Take `Z @ change` from r."""
    for row in range(row_count(general.basis)):
        rows[2 * row + 1] -= rows[2 * row] * single(row_product(general.basis, row, change))
