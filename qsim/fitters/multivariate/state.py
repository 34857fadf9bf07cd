"""The joint model, as the kernel holds it. Matrices are flat, with one response after another.

    v * (y - B x) = skew * W + sqrt(W) * z,   z ~ N(0, Psi),   W ~ Exp(1), shared by the responses of a row
    t = tau * (1 - tau),   skew = (1 - 2 * tau) / sqrt(2 * t),   v = sqrt(t / 2) / delta

Psi is a correlation matrix, so each margin is asymmetric Laplace with scale delta and has `B x` as its
tau-quantile. `smoothing` multiplies the density of W by `exp(-smoothing / (2 * W))`.
"""

from typing import NamedTuple

from qsim.numerics.jit import inline
from qsim.numerics.lane_arrays import Buffer

CHUNK = 128  # rows that are worked on at once, so that they stay in the cache


class Model(NamedTuple):
    """What does not change. The lanes have their own skews and priors."""

    skew: Buffer
    scale_shape: Buffer  # one element: of the gamma prior of v
    scale_rate: Buffer  # by response
    eta: Buffer  # one element, as is the next
    smoothing: Buffer
    learns_scale: int


class State(NamedTuple):
    parameters: Buffer  # the next three, end to end
    coefficients: Buffer  # B
    inverse_scale: Buffer  # v
    correlation: Buffer  # Psi
    inverse_correlation: Buffer
    variances: Buffer  # of the prior, by response and effect
    residuals: Buffer  # y - B x
    latent: Buffer  # W
    weight: Buffer  # 1 / W


class Work(NamedTuple):
    """Scratch memory."""

    precision: Buffer  # of a row's residuals, times its W
    scatter: Buffer  # responses by responses
    sums: Buffer  # by response, as are the next three
    direction: Buffer
    first_column: Buffer
    second_column: Buffer
    weighted: Buffer  # a chunk of rows
    noise: Buffer  # three chunks, in single precision
    gram: Buffer
    pull: Buffer
    factor: Buffer
    change: Buffer


@inline
def weigh(state: State, first: int, values: Buffer, work: Work) -> Buffer:
    """`values / W` over the chunk of rows that starts at `first`."""
    weighted = work.weighted[: len(state.weight) - first]
    for index in range(len(weighted)):
        weighted[index] = state.weight[first + index] * values[first + index]
    return weighted
