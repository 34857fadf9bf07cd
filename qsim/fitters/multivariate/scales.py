"""The inverse scales v, given B, W and Psi.

Steps on single entries crawl where responses are nearly equal, since their scales must then move together.
So each single step has a twin that moves such a set.
"""

from qsim.fitters.multivariate.state import Model, State, Work
from qsim.numerics.draws import normal, set_streams_where, streams, uniform
from qsim.numerics.elementary import log
from qsim.numerics.jit import inline, step
from qsim.numerics.lane_arrays import Buffer
from qsim.numerics.lanes import Lanes, any_lane, double, sqrt, where
from qsim.numerics.vectors import dot, sum_of

_ALIKE = 0.9  # a correlation above which two scales are also moved together


@inline
def update_scales(model: Model, state: State, work: Work, random: Buffer) -> None:
    """`work` holds the sums of `e e' / W` and of e."""
    for move in range(2 * len(model.skew)):  # each response alone, and then with those that are like it
        _choose_scales(move // 2, move % 2 == 1, state, work.direction)
        _draw_inverse_scales(model, state, work, random)


@inline
def _choose_scales(response: int, with_alike: bool, state: State, chosen: Buffer) -> None:
    for other in range(len(chosen)):
        alike = double(abs(state.correlation[response * len(chosen) + other]) > _ALIKE)
        chosen[other] = alike if with_alike else double(other == response)


@step
def _draw_inverse_scales(model: Model, state: State, work: Work, random: Buffer) -> None:
    """Multiply the v that `work.direction` marks by one factor."""
    responses, v, chosen = len(model.skew), state.inverse_scale, work.direction
    linear = quadratic = double(0)
    for one in range(responses):
        inverse, own = state.inverse_correlation[one * responses :], chosen[one] * v[one]
        linear += own * (work.sums[one] * dot(model.skew, inverse) - model.scale_rate[one])
        for other in range(responses):
            product = own * inverse[other] * work.scatter[one * responses + other] * v[other]
            quadratic += product * chosen[other]
            linear -= product * (1 - chosen[other])
    power = sum_of(chosen) * (model.scale_shape[0] + len(state.weight)) - 1
    factor = _modified_half_normal(power, linear, quadratic, random)
    for one in range(responses):
        v[one] *= where(chosen[one] > 0, factor, 1)


@inline
def _modified_half_normal(power: Lanes, linear: Lanes, quadratic: Lanes, random: Buffer) -> Lanes:
    """Draw from `x**power * exp(linear * x - quadratic * x**2 / 2)`, under a normal curve at its mode."""
    mode = (linear + sqrt(linear * linear + 4 * quadratic * power)) / (2 * quadratic)
    draw, pending = mode, mode > 0
    while any_lane(pending):
        before = streams(random)
        ratio = 1 + normal(random) / (mode * sqrt(quadratic))
        rejected = (ratio <= 0) | (log(uniform(random)) > power * (log(abs(ratio)) - ratio + 1))
        set_streams_where(random, ~pending, before)
        draw = where(pending, mode * ratio, draw)
        pending &= rejected
    return draw
