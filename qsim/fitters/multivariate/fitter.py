"""The method `multivariate`: from settings to chains, and from their posterior to each response's fit."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from qsim.fitters.additive import AdditiveModel
from qsim.fitters.contract import Problem
from qsim.fitters.mcmc.options import ChainOptions
from qsim.fitters.mcmc.posterior import Posterior, check_memory
from qsim.fitters.multivariate.chains import Target, sample
from qsim.fitters.multivariate.correction import correct
from qsim.fitters.multivariate.data import Standardised, standardise
from qsim.fitters.multivariate.layout import lay_out
from qsim.numerics.intervals import simultaneous_band, summarise_rows
from qsim.numerics.lanes import WIDTH
from qsim.records.fit import INTERVAL_LEVEL, Failure, Fit, Selection, Setting


def fit(problem: Problem, settings: Sequence[Setting]) -> Iterator[Fit | Failure]:
    data = standardise(problem)
    targets = {setting: _target(problem, data, setting) for setting in settings}
    joint, single = (lay_out(data.matrix, data.sizes, responses) for responses in (len(data.names), 1))
    steps, done = sum(1 + setting.options.correct for setting in settings), 0

    def progress(count: int, share: float) -> None:
        problem.progress((done + count * share) / steps)

    for batch in _batches(settings):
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


def _batches(settings: Sequence[Setting]) -> Iterator[list[Setting]]:
    """Settings that share their chain options, as many at a time as fill the lanes."""
    groups = defaultdict(list)
    for setting in settings:
        groups[tuple(getattr(setting.options, name) for name in ChainOptions.model_fields)].append(setting)
    for alike in groups.values():
        size = max(WIDTH // alike[0].options.chains, 1)
        yield from (alike[first : first + size] for first in range(0, len(alike), size))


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
    first = responses * data.design.size
    correlation = np.zeros((responses, responses))
    correlation[np.triu_indices(responses, 1)] = posterior.mean[first + responses :]
    arrays = {"correlation": correlation + correlation.T + np.eye(responses)}
    for index, (name, tau, margin) in enumerate(
        zip(data.names, target.levels.tolist(), margins, strict=True)
    ):
        own = setting if tau == setting.tau else replace(setting, tau=tau)
        if not (posterior.is_finite and margin.is_finite):
            yield Failure(own, name, "the chain left the finite numbers")
            continue
        inverse_scale = posterior.mean[first + index] + posterior.deviations[first + index]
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
    """A slope is selected if its interval leaves out zero, and categories if their simultaneous band does."""
    assert model.deviations is not None
    _, below, above = summarise_rows(model.deviations, INTERVAL_LEVEL) + model.coefficients
    selections = []
    for term in model.design.terms:
        rows = model.design.slices[term.name]
        selected = (below[rows] > 0) | (above[rows] < 0)
        if term.size > 1:
            estimate, deviations = model.coefficients[rows], model.deviations[rows]
            if len(term.columns) == 1:  # the common level of the categories belongs to the intercept
                estimate, deviations = estimate - estimate.mean(), deviations - deviations.mean(axis=0)
            selected = np.abs(estimate) > simultaneous_band(deviations, INTERVAL_LEVEL)
        selections.append(Selection(term.name, bool(selected.any())))
    return tuple(selections)
