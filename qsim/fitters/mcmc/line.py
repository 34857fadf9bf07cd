"""The passes over the rows for a block of one slope and the intercept, such as a dummy's."""

from qsim.numerics.jit import step
from qsim.numerics.lane_arrays import Buffer
from qsim.numerics.lanes import double, single
from qsim.numerics.vectors import clear

_SEGMENT = 256  # rows that are summed in single precision


@step
def gather_line(x: Buffer, rows: Buffer, gram: Buffer, gradient: Buffer) -> None:
    """As `gather_general`, with all five sums in one pass."""
    clear(gram[:3])
    clear(gradient)
    for first in range(0, len(x), _SEGMENT):
        w0 = w1 = w2 = r0 = r1 = single(0)
        for row in range(first, min(first + _SEGMENT, len(x))):
            weight, residual = rows[2 * row], rows[2 * row + 1]
            w0, w1, w2 = w0 + weight, w1 + weight * x[row], w2 + weight * x[row] * x[row]
            r0, r1 = r0 + residual, r1 + residual * x[row]
        gram[0], gram[1], gram[2] = gram[0] + double(w2), gram[1] + double(w0), gram[2] + double(w1)
        gradient[0], gradient[1] = gradient[0] + double(r1), gradient[1] + double(r0)


@step
def apply_line(x: Buffer, change: Buffer, rows: Buffer) -> None:
    slope, intercept = single(change[0]), single(change[1])
    for row in range(len(x)):
        rows[2 * row + 1] -= rows[2 * row] * (intercept + slope * x[row])
