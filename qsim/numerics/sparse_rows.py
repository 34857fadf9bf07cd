"""Sparse matrices of plain numbers, applied to vectors of lanes."""

from typing import NamedTuple

from scipy import sparse

from qsim.numerics.jit import inline
from qsim.numerics.lane_arrays import Buffer, indices_of, numbers_of
from qsim.numerics.lanes import Lanes, double


class SparseRows(NamedTuple):
    """Compressed sparse rows, as a kernel reads them."""

    start: Buffer
    column: Buffer
    value: Buffer


def sparse_rows(matrix: sparse.sparray) -> SparseRows:
    rows = sparse.csr_array(matrix)
    return SparseRows(indices_of(rows.indptr), indices_of(rows.indices), numbers_of(rows.data))


@inline
def row_count(matrix: SparseRows) -> int:
    return len(matrix.start) - 1


@inline
def row_product(matrix: SparseRows, row: int, vector: Buffer) -> Lanes:
    product = double(0)
    for entry in range(matrix.start[row], matrix.start[row + 1]):
        product += matrix.value[entry] * double(vector[matrix.column[entry]])
    return product
