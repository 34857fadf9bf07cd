"""The joint sampler's kernel: whole sweeps over eight chains at once."""

from qsim.fitters.mcmc.record import Record, keep
from qsim.fitters.multivariate.coefficients import update_block
from qsim.fitters.multivariate.dependence import update_dependence
from qsim.fitters.multivariate.latents import update_latents
from qsim.fitters.multivariate.state import Model, State, Work
from qsim.numerics.jit import inline, kernel
from qsim.numerics.lane_arrays import Buffer
from qsim.numerics.lanes import sqrt
from qsim.numerics.vectors import dot
from qsim.priors.l_half import HalfPenalty, draw_variances


@kernel
def advance(
    iterations: int,
    blocks: Buffer,
    effects: Buffer,
    model: Model,
    state: State,
    prior: HalfPenalty,
    work: Work,
    random: Buffer,
    record: Record,
) -> None:
    """`effects` holds where each effect starts and stops in B. The record's sigma is `lambda**-2`."""
    for iteration in range(1, iterations + 1):
        update_latents(model, state, work, random)
        draw_variances(prior, state.variances, random)
        for index in range(len(blocks)):
            update_block(blocks[index], model, state, work, random)
        _measure(effects, state.coefficients, prior.norm)
        if model.learns_scale:
            update_dependence(model, state, work, random)
        keep(record, iteration, state.parameters, 1 / (prior.strength[0] * prior.strength[0]))


@inline
def _measure(effects: Buffer, coefficients: Buffer, norms: Buffer) -> None:
    for effect in range(len(norms)):
        own = coefficients[effects[2 * effect] : effects[2 * effect + 1]]
        norms[effect] = sqrt(dot(own, own))
