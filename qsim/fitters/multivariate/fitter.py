"""The method `multivariate`: from settings to chains, and from their posterior to each response's fit."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from qsim.fitters.additive import AdditiveModel
from qsim.fitters.batches import lane_batches
from qsim.fitters.contract import Problem
from qsim.fitters.mcmc.options import ChainOptions
from qsim.fitters.mcmc.posterior import Posterior, check_memory
from qsim.fitters.multivariate.chains import Target, sample
from qsim.fitters.multivariate.correction import correct
from qsim.fitters.multivariate.data import Standardised, standardise
from qsim.fitters.multivariate.layout import lay_out
from qsim.fitters.selection import excludes_zero
from qsim.records.fit import Failure, Fit, Selection, Setting


def fit(problem: Problem, settings: Sequence[Setting]) -> Iterator[Fit | Failure]:
    data = standardise(problem)
    targets = {setting: _target(problem, data, setting) for setting in settings}
    joint, single = (lay_out(data.matrix, data.sizes, responses) for responses in (len(data.names), 1))
    steps, done = sum(1 + setting.options.correct for setting in settings), 0

    def progress(count: int, share: float) -> None:
        problem.progress((done + count * share) / steps)

    for batch in lane_batches(settings, _chain_options):
        posteriors = sample(joint, [targets[setting] for setting in batch], partial(progress, len(batch)))
        done += len(batch)
        for setting, posterior in zip(batch, posteriors, strict=True):
            margins = _margins(data, posterior)
            if setting.options.correct and posterior.is_finite:
                margins = correct(single, targets[setting], margins, partial(progress, 1))
            done += setting.options.correct
            yield from _results(data, setting, targets[setting], posterior, margins)


def _target(problem: Problem, data: Standardised, setting: Setting) -> Target:
    options, levels = setting.options, data.levels(setting)
    check_memory(options, data.design.size * len(levels))
    seed = problem.seed.child(options.model_dump(exclude={"levels"}), levels.tolist())
    return Target(data.responses, levels, options, seed)


def _chain_options(options: ChainOptions) -> Hashable:
    """What the lanes of a batch must share."""
    return tuple(getattr(options, name) for name in ChainOptions.model_fields)


def _margins(data: Standardised, posterior: Posterior) -> list[Posterior]:
    """The posterior of each response's coefficients."""
    size = data.design.size
    rows = [slice(response * size, (response + 1) * size) for response in range(len(data.names))]
    return [
        replace(posterior, mean=posterior.mean[own], deviations=posterior.deviations[own]) for own in rows
    ]


def _results(
    data: Standardised, setting: Setting, target: Target, posterior: Posterior, margins: Sequence[Posterior]
) -> Iterator[Fit | Failure]:
    responses = len(data.names)
    first_scale = responses * data.design.size  # the record holds B, then v, then the correlations
    above = np.zeros((responses, responses))
    above[np.triu_indices(responses, 1)] = posterior.mean[first_scale + responses :]
    arrays = {"correlation": above + above.T + np.eye(responses)}
    for index, margin in enumerate(margins):
        name, tau = data.names[index], float(target.levels[index])
        own = setting if tau == setting.tau else replace(setting, tau=tau)
        if not (posterior.is_finite and margin.is_finite):
            yield Failure(own, name, "the chain left the finite numbers")
            continue
        inverse_scale = posterior.mean[first_scale + index] + posterior.deviations[first_scale + index]
        diagnostics = {
            **margin.diagnostics,
            "sigma": float(data.scales[index] * target.unit[index] * np.mean(1 / inverse_scale)),
            "lambda": float(np.mean(posterior.sigma**-0.5)),
        }
        model = _model(data, index, margin)
        yield Fit(own, name, model, _selections(model), diagnostics, arrays=arrays)


def _model(data: Standardised, response: int, margin: Posterior) -> AdditiveModel:
    coefficients = data.restore(response, margin.mean)
    coefficients[0] += data.centres[response]
    deviations = data.restore(response, margin.deviations.reshape(len(coefficients), -1))
    return AdditiveModel(data.design, coefficients, deviations, margin.deviations.shape[1])


def _selections(model: AdditiveModel) -> tuple[Selection, ...]:
    assert model.deviations is not None
    selections = []
    for term in model.design.terms:
        rows = model.design.slices[term.name]
        selected = excludes_zero(model.coefficients[rows], model.deviations[rows], len(term.columns) == 1)
        selections.append(Selection(term.name, selected))
    return tuple(selections)
