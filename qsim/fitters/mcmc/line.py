"""The passes over the rows for a block of one slope and the intercept, such as a dummy's."""

from qsim.numerics.jit import step
from qsim.numerics.lane_arrays import Buffer
from qsim.numerics.lanes import double, single
from qsim.numerics.vectors import clear

_SEGMENT = 256  # rows whose residuals are summed in single precision


@step
def gather_line(x: Buffer, rows: Buffer, gram: Buffer, gradient: Buffer) -> None:
    """As `gather_general`, with all five sums in one pass.

    G needs double precision. Where the rows at one value of x have nearly all the weight, as a dummy's quiet
    group may, the others would be lost in its rounding error, and the chain would overshoot.
    """
    clear(gradient)
    w0 = w1 = w2 = double(0)
    for first in range(0, len(x), _SEGMENT):
        r0 = r1 = single(0)
        for row in range(first, min(first + _SEGMENT, len(x))):
            weight, residual = double(rows[2 * row]), rows[2 * row + 1]
            moment = weight * x[row]
            w0, w1, w2 = w0 + weight, w1 + moment, w2 + moment * x[row]
            r0, r1 = r0 + residual, r1 + residual * x[row]
        gradient[0], gradient[1] = gradient[0] + double(r1), gradient[1] + double(r0)
    gram[0], gram[1], gram[2] = w2, w0, w1


@step
def apply_line(x: Buffer, change: Buffer, rows: Buffer) -> None:
    slope, intercept = single(change[0]), single(change[1])
    for row in range(len(x)):
        rows[2 * row + 1] -= rows[2 * row] * (intercept + slope * x[row])
