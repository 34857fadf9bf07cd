"""Each row's W given its residuals e, which is generalised inverse Gaussian.

    p(W) ~ W**(-p / 2) * exp(-(chi / W + psi * W) / 2),   chi = e' precision e,   psi = 2 + skew' Psi^-1 skew

With one or three responses, W or its inverse is inverse Gaussian. Any other p leaves a power of W over, and
`W**(-m / 2)` is the integral of `exp(-W * |u|**2 / 2)` over u in m dimensions. So given a normal u, which is
drawn first, the law is inverse Gaussian again. This costs a tenth of rejection sampling.
"""

from qsim.fitters.multivariate.state import CHUNK, Model, State, Work
from qsim.numerics.draws import fill_normal, fill_uniform, reciprocal_inverse_gaussian
from qsim.numerics.jit import inline, step
from qsim.numerics.lane_arrays import Buffer
from qsim.numerics.lanes import Lanes, double, maximum, single, sqrt

_SMALLEST_CHI = 1e-12


@step
def update_latents(model: Model, state: State, work: Work, random: Buffer) -> None:
    psi = single(_fill_precision(model, state, work.precision))
    responses = len(model.skew)
    for first in range(0, len(state.latent), CHUNK):
        count = min(CHUNK, len(state.latent) - first)
        uniform, normal, squares = work.noise[:count], work.noise[count : 2 * count], work.noise[2 * count :]
        _fill_squares(responses - (3 if responses >= 3 else 1), squares[:count], normal, random)
        fill_uniform(random, uniform)
        fill_normal(random, normal)
        distances = _distances(model, state, first, work)
        for index in range(count):
            row = first + index
            chi = maximum(single(distances[index]), _SMALLEST_CHI)
            rate = psi + squares[index] * single(state.weight[row])
            if responses >= 3:
                latent = 1 / reciprocal_inverse_gaussian(
                    sqrt(rate / chi), 0.5 / chi, normal[index], uniform[index]
                )
            else:
                latent = reciprocal_inverse_gaussian(
                    sqrt(chi / rate), 0.5 / rate, normal[index], uniform[index]
                )
            state.latent[row] = double(latent)
            state.weight[row] = 1 / state.latent[row]


@inline
def _fill_precision(model: Model, state: State, precision: Buffer) -> Lanes:
    """Fill in `v Psi^-1 v`, and return psi."""
    responses, psi = len(model.skew), double(2)
    for one in range(responses):
        for other in range(responses):
            entry = state.inverse_correlation[one * responses + other]
            precision[one * responses + other] = entry * state.inverse_scale[one] * state.inverse_scale[other]
            psi += entry * model.skew[one] * model.skew[other]
    return psi


@inline
def _fill_squares(degrees: int, squares: Buffer, normal: Buffer, random: Buffer) -> None:
    """Chi-squared draws."""
    for index in range(len(squares)):
        squares[index] = 0
    for _ in range(degrees):
        fill_normal(random, normal)
        for index in range(len(squares)):
            squares[index] += normal[index] * normal[index]


@inline
def _distances(model: Model, state: State, first: int, work: Work) -> Buffer:
    """chi, over the chunk of rows that starts at `first`."""
    responses, rows = len(model.skew), len(state.latent)
    chi = work.weighted[: rows - first]
    for index in range(len(chi)):
        chi[index] = model.smoothing[0]
    for one in range(responses):
        for other in range(one + 1):
            entry = work.precision[one * responses + other] * (1 if one == other else 2)
            left, right = state.residuals[one * rows + first :], state.residuals[other * rows + first :]
            for index in range(len(chi)):
                chi[index] += entry * left[index] * right[index]
    return chi
