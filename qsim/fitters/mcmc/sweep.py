"""The sampler's kernel: whole sweeps over eight chains at once."""

from typing import Any

from qsim.fitters.mcmc.block import update_block
from qsim.fitters.mcmc.likelihood import Likelihood, update_likelihood
from qsim.fitters.mcmc.record import Record, keep
from qsim.fitters.mcmc.state import State, Work
from qsim.numerics.jit import kernel
from qsim.numerics.lane_arrays import Buffer
from qsim.priors.interface import begin_sweep


@kernel
def advance(
    iterations: int,
    blocks: Buffer,
    state: State,
    likelihood: Likelihood,
    prior: Any,
    work: Work,
    random: Buffer,
    record: Record,
) -> None:
    for iteration in range(1, iterations + 1):
        update_likelihood(likelihood, work.noise, random)
        begin_sweep(prior, state.variances, random)
        for index in range(len(blocks)):
            update_block(blocks[index], record.done + iteration, state, prior, likelihood.rows, work, random)
        keep(record, iteration, state.coefficients, likelihood.sigma[0])
