"""The correlation matrix Psi, given B, W and v.

Steps on single entries crawl where two responses are nearly equal, since their correlations with any other
must then move together. So each single step has a twin that moves a whole row.
"""

from typing import NamedTuple

from qsim.fitters.multivariate.state import Model, State, Work
from qsim.numerics.draws import set_streams_where, streams, uniform
from qsim.numerics.elementary import log
from qsim.numerics.jit import inline, step
from qsim.numerics.lane_arrays import Buffer
from qsim.numerics.lanes import Lanes, any_lane, double, sqrt, where
from qsim.numerics.vectors import dot

_MOST_SHRINKS = 200  # by then a slice's bracket is narrower than rounding


class _Pair(NamedTuple):
    """A symmetric two by two matrix."""

    first: Lanes
    second: Lanes
    cross: Lanes


@inline
def update_correlations(model: Model, state: State, work: Work, random: Buffer) -> None:
    """`work.scatter` holds the sum of `z z'`."""
    responses = len(model.skew)
    for one in range(responses):
        for other in range(responses):
            if other < one:
                _choose_correlations(one, other, False, state, work.direction)
                _draw_correlations(one, model, state, work, random)
            if other != one and responses > 2:
                _choose_correlations(one, other, True, state, work.direction)
                _draw_correlations(one, model, state, work, random)


@step
def _choose_correlations(one: int, other: int, whole_row: bool, state: State, direction: Buffer) -> None:
    """A direction for row `one` of Psi: its entry for `other`, or the whole row of `other`."""
    for index in range(len(direction)):
        entry = state.correlation[other * len(direction) + index]
        direction[index] = entry if whole_row else double(index == other)
    direction[one] = 0


@step
def _draw_correlations(one: int, model: Model, state: State, work: Work, random: Buffer) -> None:
    """Slice-sample a row of Psi along `work.direction`, from all values that keep it positive definite."""
    responses, inverse, direction = len(model.skew), state.inverse_correlation, work.direction
    left, right = work.first_column, work.second_column
    for index in range(responses):
        left[index] = inverse[one * responses + index]
        right[index] = dot(direction, inverse[index * responses :])
    corner = _Pair(left[one], dot(direction, right), right[one])
    spread = _Pair(
        _form(left, work.scatter, left), _form(right, work.scatter, right), _form(left, work.scatter, right)
    )
    change = _slice(corner, spread, model.eta[0] - 1 - len(state.weight) / 2, random)
    for index in range(responses):
        state.correlation[one * responses + index] += change * direction[index]
        state.correlation[index * responses + one] += change * direction[index]
    _, weights = _woodbury(corner, change)
    for row in range(responses):
        on_left = weights.first * left[row] + weights.cross * right[row]
        on_right = weights.cross * left[row] + weights.second * right[row]
        for column in range(responses):
            inverse[row * responses + column] += on_left * left[column] + on_right * right[column]


@step
def _form(left: Buffer, matrix: Buffer, right: Buffer) -> Lanes:
    total = double(0)
    for row in range(len(left)):
        total += left[row] * dot(right, matrix[row * len(left) :])
    return total


@inline
def _woodbury(corner: _Pair, change: Lanes) -> tuple[Lanes, _Pair]:
    """A change along a direction scales `det Psi` by a ratio, and adds `U K U'` to its inverse.

    U is that inverse times the row's unit vector and the direction. Returns the ratio and K.
    """
    lifted = 1 + change * corner.cross
    ratio = lifted * lifted - change * change * corner.first * corner.second
    share = change / ratio
    return ratio, _Pair(share * change * corner.second, share * change * corner.first, -share * lifted)


@inline
def _slice(corner: _Pair, spread: _Pair, power: Lanes, random: Buffer) -> Lanes:
    """A change under the log density `power * log det Psi - trace(Psi^-1 scatter) / 2`."""
    root = sqrt(corner.first * corner.second)
    low, high = -1 / (root + corner.cross), 1 / (root - corner.cross)
    level, change, pending = log(uniform(random)), double(0), root > 0
    for _ in range(_MOST_SHRINKS):
        before = streams(random)
        trial = low + (high - low) * uniform(random)
        set_streams_where(random, ~pending, before)
        ratio, weights = _woodbury(corner, trial)
        trace = (
            weights.first * spread.first + weights.second * spread.second + 2 * weights.cross * spread.cross
        )
        inside = (ratio > 0) & (power * log(abs(ratio)) - trace / 2 >= level)
        change = where(pending & inside, trial, change)
        low, high = where(trial < 0, trial, low), where(trial < 0, high, trial)
        pending &= ~inside
        if not any_lane(pending):
            break
    return change
