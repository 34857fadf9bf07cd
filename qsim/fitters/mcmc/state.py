"""The sampler's blocks, state and scratch memory, as the kernel holds them."""

from typing import NamedTuple

from qsim.fitters.mcmc.curve import Curve, CurveWork
from qsim.fitters.mcmc.general import (
    General,
)
from qsim.numerics.lane_arrays import Buffer

INTERCEPT, DISCARDED = 0, 1  # the first two places in `State.coefficients`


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


class Block(NamedTuple):
    first: int  # its place in `State.coefficients`
    size: int
    curve: Curve  # one of these two is empty
    general: General
    parts: Buffer
    free: Buffer  # the intercept first, and a slope last


class State(NamedTuple):
    coefficients: Buffer
    penalised: Buffer  # K @ g, kept from each block's last step
    variances: Buffer  # by effect


class Work(NamedTuple):
    """Scratch memory, which all blocks share."""

    gram: Buffer  # of a general block
    gradient: Buffer  # of the log likelihood
    factor: Buffer
    inverse_variances: Buffer  # by part
    fitted: Buffer  # G @ g for one part
    mean: Buffer  # of the whitened change
    change: Buffer
    normals: Buffer  # whitened, orthonormal functionals of the free directions
    noise: Buffer
    curve: CurveWork
