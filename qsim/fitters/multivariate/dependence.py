"""The scales and the correlation matrix, given B and W. One pass over the rows serves both."""

from qsim.fitters.multivariate.correlations import update_correlations
from qsim.fitters.multivariate.scales import update_scales
from qsim.fitters.multivariate.state import CHUNK, Model, State, Work, weigh
from qsim.numerics.draws import generalised_inverse_gaussian
from qsim.numerics.jit import inline, step
from qsim.numerics.lane_arrays import Buffer
from qsim.numerics.lanes import Lanes
from qsim.numerics.vectors import clear, dot, sum_of


@step
def update_dependence(model: Model, state: State, work: Work, random: Buffer) -> None:
    _sum_residuals(state, work)
    update_scales(model, state, work, random)
    total_latent = sum_of(state.latent)
    _standardise_scatter(model, state, total_latent, work)
    update_correlations(model, state, work, random)
    _rescale(model, state, total_latent, work, random)


@step
def _sum_residuals(state: State, work: Work) -> None:
    """Sum `e e' / W` into `scatter`, and e into `sums`."""
    responses, rows = len(work.sums), len(state.weight)
    clear(work.scatter)
    for one in range(responses):
        residuals = state.residuals[one * rows : (one + 1) * rows]
        work.sums[one] = sum_of(residuals)
        for first in range(0, rows, CHUNK):
            weighted = weigh(state, first, residuals, work)
            for other in range(one + 1):
                work.scatter[one * responses + other] += dot(
                    weighted, state.residuals[other * rows + first :]
                )
                work.scatter[other * responses + one] = work.scatter[one * responses + other]


@inline
def _standardise_scatter(model: Model, state: State, total_latent: Lanes, work: Work) -> None:
    """Turn `scatter` into the sum of `z z'`."""
    responses, v, skew = len(model.skew), state.inverse_scale, model.skew
    for one in range(responses):
        for other in range(responses):
            cross = v[one] * work.sums[one] * skew[other] + v[other] * work.sums[other] * skew[one]
            square = v[one] * v[other] * work.scatter[one * responses + other]
            work.scatter[one * responses + other] = square - cross + skew[one] * skew[other] * total_latent


@step
def _rescale(model: Model, state: State, total_latent: Lanes, work: Work, random: Buffer) -> None:
    """Multiply every W and v by one factor (Liu and Sabatti 2000). In the tails each pins the other down."""
    responses, rows = len(model.skew), len(state.weight)
    order = responses * model.scale_shape[0] + rows * (responses / 2 + 1)
    rate = 2 * (total_latent + dot(model.scale_rate, state.inverse_scale))
    rate += dot(state.inverse_correlation, work.scatter)
    factor = generalised_inverse_gaussian(random, order, model.smoothing[0] * sum_of(state.weight), rate)
    inverse_factor = 1 / factor
    for response in range(responses):
        state.inverse_scale[response] *= factor
    for row in range(rows):
        state.latent[row] *= factor
        state.weight[row] *= inverse_factor
