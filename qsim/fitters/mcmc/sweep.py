"""The sampler's kernel: whole sweeps over eight chains at once, and a record of their draws."""

from typing import Any, NamedTuple

from qsim.fitters.mcmc.block import State, Work, update_block
from qsim.fitters.mcmc.likelihood import Likelihood, update_likelihood
from qsim.numerics.jit import inline, kernel
from qsim.numerics.lane_arrays import Buffer
from qsim.numerics.lanes import single
from qsim.priors.interface import begin_sweep


class Record(NamedTuple):
    """What is kept of the iterations from `done` on."""

    done: int
    thin: int
    place: Buffer  # of each of the design's coefficients in `State.coefficients`
    origin: Buffer  # draws are kept as float32 differences from it
    total: Buffer  # over every iteration, thinned or not
    draws: Buffer  # each kept draw's coefficients, and then its sigma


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
            update_block(blocks[index], state, prior, likelihood.rows, work, random)
        _keep(record, iteration, state.coefficients, likelihood.sigma)


@inline
def _keep(record: Record, iteration: int, coefficients: Buffer, sigma: Buffer) -> None:
    size = len(record.place)
    for index in range(size):
        record.total[index] += coefficients[record.place[index]]
    if (record.done + iteration) % record.thin == 0:
        draw = record.draws[
            ((record.done + iteration) // record.thin - record.done // record.thin - 1) * (size + 1) :
        ]
        for index in range(size):
            draw[index] = single(coefficients[record.place[index]] - record.origin[index])
        draw[size] = single(sigma[0])
