"""The Gibbs step of one block: coefficients that are drawn together, and then their variances.

A block always holds the intercept too, and a curve's block holds its slope, since these trade off.
With the Gram matrix G and the penalty K, the precision is `G + K / v = L L'`. The step draws a change to the
coefficients rather than their new values, so single precision in G cannot move the posterior's centre.
"""

import math
from typing import Any, NamedTuple

from qsim.fitters.mcmc.passes import (
    GeneralRows,
    SplineRows,
    apply_general,
    apply_spline,
    gather_general,
    gather_spline,
)
from qsim.numerics.cholesky import Pattern, factorise, solve_lower, solve_upper
from qsim.numerics.draws import fill_normal
from qsim.numerics.jit import inline, step
from qsim.numerics.lane_arrays import Buffer
from qsim.numerics.lanes import Lanes, double, maximum, sqrt
from qsim.numerics.sparse_rows import SparseRows, row_product
from qsim.priors.interface import Evidence, update_variance

INTERCEPT, DISCARDED = 0, 1  # the first two places in `State.coefficients`

# Adler's over-relaxation: a draw lands on the far side of its conditional mean, which saves the chain
# a random walk where blocks and latent weights pull against each other.
_OVERSHOOT = 0.8
_NOISE = math.sqrt(1 - _OVERSHOOT**2)

# Relative to G's mean diagonal: a smaller variance would drown G in K / v, and a smaller pivot is
# within G's rounding error.
_SMALLEST_VARIANCE = 1e-10
_SMALLEST_PIVOT = 1e-7


class Part(NamedTuple):
    """The columns of a block that belong to one penalised effect."""

    effect: int
    first: int
    stop: int


class Free(NamedTuple):
    """A direction that the block's penalty leaves free, and the coefficient that receives it."""

    direction: Buffer
    functional: Buffer  # measures how far some coefficients lie along the direction
    owner: int  # INTERCEPT, a slope's place, or DISCARDED for a direction that is held at zero
    effect: int  # a slope's


class Precision(NamedTuple):
    """How each entry of the factor's pattern starts out as an entry of `G + K / v`."""

    gram_entry: Buffer  # into `Work.gram`, whose place 0 is always zero
    penalty: Buffer
    part_of_column: Buffer


class GramRows(NamedTuple):
    """G as symmetric sparse rows."""

    start: Buffer
    column: Buffer
    entry: Buffer


class Block(NamedTuple):
    first: int  # its place in `State.coefficients`
    size: int
    gram_entries: int
    spline: SplineRows  # one of these two is empty
    general: GeneralRows
    pattern: Pattern
    precision: Precision
    gram: GramRows
    penalty: SparseRows
    parts: Buffer
    free: Buffer  # the intercept first, and a slope last


class State(NamedTuple):
    coefficients: Buffer
    penalised: Buffer  # K @ g, kept from each block's last step
    variances: Buffer  # by effect


class Work(NamedTuple):
    """Scratch memory, which all blocks share."""

    gram: Buffer
    gradient: Buffer
    factor: Buffer
    inverse_variance: Buffer  # by part
    mean: Buffer  # of the whitened change
    change: Buffer
    normals: Buffer  # whitened, orthonormal functionals of the free directions
    noise: Buffer


@inline
def update_block(block: Block, state: State, prior: Any, rows: Buffer, work: Work, random: Buffer) -> None:
    gram, gradient = work.gram[1 : 1 + block.gram_entries], work.gradient[: block.size]
    is_spline = len(block.spline.interval) > 0
    if is_spline:
        gather_spline(block.spline, rows, gram, gradient)
    else:
        gather_general(block.general, rows, gram, gradient)
    factorise(block.pattern, work.factor, _assemble_precision(block, state.variances, work))
    _draw_whitened_change(block, state, work, random)
    for index in range(1, len(block.free)):
        _constrain(block, index, state, prior, work, random)
    solve_upper(block.pattern, work.factor, work.change)
    _add_change(block, state.coefficients, work.change)
    for index in range(len(block.parts)):
        _rescale(block, block.parts[index], state, prior, work, random)
    if is_spline:
        apply_spline(block.spline, work.change, rows)
    else:
        apply_general(block.general, work.change, rows)


@step
def _assemble_precision(block: Block, variances: Buffer, work: Work) -> Lanes:
    """Lay `G + K / v` out for factorising, and return the floor for its pivots."""
    pattern, precision = block.pattern, block.precision
    trace = double(0)
    for pivot in range(block.size):
        trace += work.gram[precision.gram_entry[pattern.column_start[pivot]]]
    smallest = _SMALLEST_VARIANCE * block.size / trace
    for index in range(len(block.parts)):
        work.inverse_variance[index] = 1 / maximum(variances[block.parts[index].effect], smallest)
    for entry in range(len(pattern.row)):
        inverse_variance = work.inverse_variance[precision.part_of_column[pattern.column[entry]]]
        work.factor[entry] = (
            work.gram[precision.gram_entry[entry]] + precision.penalty[entry] * inverse_variance
        )
    return _SMALLEST_PIVOT * trace / block.size


@inline
def _draw_whitened_change(block: Block, state: State, work: Work, random: Buffer) -> None:
    """Multiplied by L', the change has independent components of unit variance."""
    for column in range(block.size):
        inverse_variance = work.inverse_variance[block.precision.part_of_column[column]]
        work.mean[column] = work.gradient[column] - state.penalised[block.first + column] * inverse_variance
    solve_lower(block.pattern, work.factor, work.mean)
    fill_normal(random, work.noise[: block.size])
    for column in range(block.size):
        work.change[column] = (1 + _OVERSHOOT) * work.mean[column] + _NOISE * double(work.noise[column])


@inline
def _constrain(block: Block, index: int, state: State, prior: Any, work: Work, random: Buffer) -> None:
    """Set the change along one free direction: to zero, or to the change that is drawn for a slope."""
    free = block.free[index]
    normal, sd = _whiten_functional(block, index, work)
    drawn, wanted = _dot(normal, work.change), double(0)
    if free.owner != DISCARDED:
        mean = _dot(normal, work.mean)
        old = state.coefficients[free.owner]
        noise = drawn - (1 + _OVERSHOOT) * mean
        new = _draw_slope(free.effect, old, old + sd * mean, sd, noise, state.variances, prior, random)
        wanted = (new - old) / sd
    _add_multiple(normal, wanted - drawn, work.change)


@step
def _whiten_functional(block: Block, index: int, work: Work) -> tuple[Buffer, Lanes]:
    """The unit normal of a constraint, given the earlier ones, and the sd of what it measures."""
    functional = block.free[index].functional
    normal = work.normals[(index - 1) * block.size : index * block.size]
    for column in range(block.size):
        normal[column] = functional[column]
    solve_lower(block.pattern, work.factor, normal)
    for earlier in range(index - 1):
        other = work.normals[earlier * block.size : (earlier + 1) * block.size]
        _add_multiple(other, -_dot(other, normal), normal)
    sd = sqrt(_dot(normal, normal))
    inverse_sd = 1 / sd
    for column in range(block.size):
        normal[column] *= inverse_sd
    return normal, sd


@inline
def _draw_slope(
    effect: int,
    old: Lanes,
    estimate: Lanes,
    sd: Lanes,
    noise: Lanes,
    variances: Buffer,
    prior: Any,
    random: Buffer,
) -> Lanes:
    """A slope and its variance, given `N(estimate, sd**2)`: its likelihood with the curve integrated out."""
    information = 1 / (sd * sd)
    precision = information + 1 / variances[effect]
    mean = estimate * information / precision
    slope = mean - _OVERSHOOT * (old - mean) + noise / sqrt(precision)
    evidence = Evidence(slope * slope, slope * estimate * information, slope * slope * information)
    return slope * update_variance(prior, effect, evidence, variances, random)


@step
def _add_change(block: Block, coefficients: Buffer, change: Buffer) -> None:
    """Add the change, and hand what lies along each free direction to its owner."""
    own = coefficients[block.first : block.first + block.size]
    _add_multiple(change[: block.size], 1.0, own)
    for index in range(len(block.free)):
        free = block.free[index]
        amount = _dot(free.functional, own)
        _add_multiple(free.direction, -amount, own)
        coefficients[free.owner] += amount


@inline
def _rescale(block: Block, part: Part, state: State, prior: Any, work: Work, random: Buffer) -> None:
    """Let the prior draw an effect's variance, and scale the effect as it says. No row is visited."""
    own, penalised = state.coefficients[block.first :], state.penalised[block.first :]
    evidence = _weigh(block, part, own, penalised, work)
    factor = update_variance(prior, part.effect, evidence, state.variances, random)
    for column in range(part.first, part.stop):
        work.change[column] += (factor - 1) * own[column]
        own[column] *= factor
        penalised[column] *= factor


@step
def _weigh(block: Block, part: Part, own: Buffer, penalised: Buffer, work: Work) -> Evidence:
    roughness = pull = quadratic = double(0)
    for column in range(part.first, part.stop):
        penalised[column] = row_product(block.penalty, column, own)
        gradient, fitted = work.gradient[column], double(0)
        for index in range(block.gram.start[column], block.gram.start[column + 1]):
            other, entry = block.gram.column[index], work.gram[block.gram.entry[index]]
            gradient -= entry * work.change[other]
            if part.first <= other < part.stop:
                fitted += entry * own[other]
        roughness += own[column] * penalised[column]
        pull += own[column] * gradient
        quadratic += own[column] * fitted
    quadratic = maximum(quadratic, 0)  # rounding can push it below, for an effect that the data do not see
    return Evidence(roughness, pull + quadratic, quadratic)


@inline
def _dot(first: Buffer, second: Buffer) -> Lanes:
    product = double(0)
    for index in range(len(first)):
        product += first[index] * second[index]
    return product


@inline
def _add_multiple(vector: Buffer, multiple: Lanes, target: Buffer) -> None:
    for index in range(len(vector)):
        target[index] += multiple * vector[index]
