"""The Gibbs step of a block: some columns of B, for all responses at once.

Given W and the prior's variances they are normal, with the precision `kron(precision, X' X / W) +
diag(1 / variances)`. The prior makes that positive definite, however few or collinear the rows are.
"""

import math
from typing import NamedTuple

from qsim.fitters.multivariate.state import CHUNK, Model, State, Work, weigh
from qsim.numerics.cholesky import Pattern, factorise, solve_lower, solve_upper
from qsim.numerics.draws import fill_normal
from qsim.numerics.jit import step
from qsim.numerics.lane_arrays import Buffer
from qsim.numerics.lanes import double
from qsim.numerics.vectors import clear, dot

# Adler's over-relaxation: a draw lands on the far side of its conditional mean, which saves the chain
# a random walk between B and W.
_OVERSHOOT = 0.7
_NOISE = math.sqrt(1 - _OVERSHOOT**2)


class Block(NamedTuple):
    x: Buffer  # plain numbers, one column after another
    column_sums: Buffer
    place: Buffer  # of each of the block's coefficients in B ...
    variance: Buffer  # ... and of its variance
    pattern: Pattern
    precision_entry: Buffer  # for each entry of the pattern: its two factors in the Kronecker product
    gram_entry: Buffer


@step
def update_block(block: Block, model: Model, state: State, work: Work, random: Buffer) -> None:
    _gather(block, model, state, work)
    _assemble(block, state, work)
    factorise(block.pattern, work.factor, double(0))
    solve_lower(block.pattern, work.factor, work.change)
    fill_normal(random, work.noise[: len(block.place)])
    for index in range(len(block.place)):
        work.change[index] = (1 + _OVERSHOOT) * work.change[index] + _NOISE * double(work.noise[index])
    solve_upper(block.pattern, work.factor, work.change)
    _apply(block, state, work.change)


@step
def _gather(block: Block, model: Model, state: State, work: Work) -> None:
    """Sum `x x' / W` into the lower triangle of `gram`, and `(e - skew W / v) x' / W` into `pull`."""
    responses, columns, rows = len(model.skew), len(block.column_sums), len(state.weight)
    clear(work.gram[: columns * columns])
    for response in range(responses):
        shift = model.skew[response] / state.inverse_scale[response]
        for column in range(columns):
            work.pull[response * columns + column] = -shift * block.column_sums[column]
    for first in range(0, rows, CHUNK):
        for column in range(columns):
            weighted = weigh(state, first, block.x[column * rows :], work)
            for other in range(column + 1):
                work.gram[column * columns + other] += dot(weighted, block.x[other * rows + first :])
            for response in range(responses):
                work.pull[response * columns + column] += dot(
                    weighted, state.residuals[response * rows + first :]
                )


@step
def _assemble(block: Block, state: State, work: Work) -> None:
    """Lay the precision out in `factor`, and the gradient of the log posterior in `change`."""
    responses, columns, pattern = len(state.inverse_scale), len(block.column_sums), block.pattern
    for entry in range(len(pattern.row)):
        work.factor[entry] = work.precision[block.precision_entry[entry]] * work.gram[block.gram_entry[entry]]
    for index in range(len(block.place)):
        inverse_variance = 1 / state.variances[block.variance[index]]
        work.factor[index] += inverse_variance
        work.change[index] = -state.coefficients[block.place[index]] * inverse_variance
    for response in range(responses):
        for other in range(responses):
            precision = work.precision[response * responses + other]
            for column in range(columns):
                work.change[response * columns + column] += precision * work.pull[other * columns + column]


@step
def _apply(block: Block, state: State, change: Buffer) -> None:
    columns, rows = len(block.column_sums), len(state.weight)
    for index in range(len(block.place)):
        state.coefficients[block.place[index]] += change[index]
    for response in range(len(state.inverse_scale)):
        own = change[response * columns : (response + 1) * columns]
        residuals = state.residuals[response * rows : (response + 1) * rows]
        for first in range(0, rows, CHUNK):
            chunk = residuals[first : first + CHUNK]
            for column in range(columns):
                x, amount = block.x[column * rows + first :], own[column]
                for row in range(len(chunk)):
                    chunk[row] -= amount * x[row]
