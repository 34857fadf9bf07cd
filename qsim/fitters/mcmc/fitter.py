"""The sampler as a fitter: from settings to lanes, and from posteriors to fits."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial

import numpy as np

from qsim.fitters.additive import AdditiveModel
from qsim.fitters.contract import Problem
from qsim.fitters.mcmc.calibration import Calibration
from qsim.fitters.mcmc.layout import Layout, lay_out
from qsim.fitters.mcmc.options import SamplerOptions
from qsim.fitters.mcmc.posterior import Posterior, Run, check_memory
from qsim.fitters.mcmc.target import Target
from qsim.numerics.intervals import simultaneous_band, summarise_rows
from qsim.numerics.lanes import WIDTH
from qsim.records.fit import INTERVAL_LEVEL, Failure, Fit, Selection, Setting
from qsim.terms.base import Term
from qsim.terms.design import SplineSettings, build_design


def fit(problem: Problem, settings: Sequence[Setting]) -> Iterator[Fit | Failure]:
    done = 0
    for alike in _grouped(settings, lambda options: options.design_key):
        target = prepare(problem, alike[0].options)
        for batch in _batches(alike):
            progress = partial(_report, problem, done / len(settings), len(batch) / len(settings))
            yield from _fit_batch(target, batch, progress)
            done += len(batch)


def _report(problem: Problem, before: float, weight: float, share: float) -> None:
    problem.progress(before + weight * share)


def _grouped(settings: Sequence[Setting], key: Callable[[SamplerOptions], Hashable]) -> list[list[Setting]]:
    groups = defaultdict(list)
    for setting in settings:
        groups[key(setting.options)].append(setting)
    return list(groups.values())


def _batches(settings: Sequence[Setting]) -> list[list[Setting]]:
    """Settings that can run side by side, as many at a time as fill the lanes."""
    batches = []
    for alike in _grouped(settings, lambda options: options.batch_key):
        size = max(WIDTH // alike[0].options.chains, 1)
        batches += [alike[first : first + size] for first in range(0, len(alike), size)]
    return batches


def prepare(problem: Problem, options: SamplerOptions) -> Target:
    options.check_effects(problem.formula.effects)
    splines = SplineSettings(knots=options.knots, difference_order=options.difference_order)
    design = build_design(problem.formula.effects, problem.data, splines)
    return Target(problem, lay_out(design, problem.data.covariates, options.centring), options.units)


def _fit_batch(
    target: Target, settings: Sequence[Setting], progress: Callable[[float], None]
) -> Iterator[Fit | Failure]:
    options = settings[0].options
    check_memory(options, target.layout.design.size)
    calibrations = [target.calibration(setting) for setting in settings]
    lanes = list(map(target.lanes, settings, calibrations))
    run = Run(target.layout, lanes, target.spread(options), target.prior_unit)
    for index, posterior in run.posteriors(progress):
        yield _result(target, settings[index], calibrations[index], posterior)


def _result(
    target: Target, setting: Setting, calibration: Calibration | None, posterior: Posterior
) -> Fit | Failure:
    response = target.problem.response
    if not posterior.is_finite:
        return Failure(setting, response, "the chain left the finite numbers")
    coefficients = posterior.mean * target.scale
    coefficients[0] += target.centre
    deviations = posterior.deviations.reshape(len(coefficients), -1) * np.float32(target.scale)
    sigma = posterior.sigma.astype(float) * target.scale
    diagnostics = {**posterior.diagnostics, "sigma": float(sigma.mean())}
    if calibration:
        deviations[0] += target.scale * target.shift_errors(setting, calibration, deviations.shape[1])
        diagnostics |= {
            "bandwidth": calibration.bandwidth * target.scale,
            "shift": calibration.shift * target.scale,
        }
    model = AdditiveModel(target.layout.design, coefficients, deviations, setting.options.chains)
    selections = _selections(target.layout, model, posterior.inclusion)
    return Fit(
        setting, response, model, selections, diagnostics, arrays={} if calibration else {"sigma": sigma}
    )


def _selections(layout: Layout, model: AdditiveModel, inclusion: np.ndarray | None) -> tuple[Selection, ...]:
    terms = layout.design.terms
    if inclusion is not None:
        return tuple(
            Selection(term.name, p >= 0.5, p) for term, p in zip(terms, inclusion.tolist(), strict=True)
        )
    return tuple(Selection(term.name, _excludes_zero(layout, model, term)) for term in terms)


def _excludes_zero(layout: Layout, model: AdditiveModel, term: Term) -> bool:
    """Whether a slope's interval, or the simultaneous band of any other effect, leaves out zero."""
    assert model.deviations is not None
    rows, landmarks = layout.design.slices[term.name], layout.prepared[term].landmarks
    estimate, deviations = landmarks @ model.coefficients[rows], landmarks @ model.deviations[rows]
    if term.size == 1:
        _, below, above = summarise_rows(deviations, INTERVAL_LEVEL)[:, 0]
        return not below <= -estimate[0] <= above
    if len(term.columns) == 1 and not layout.prepared[term].directions.size:
        # The common level of a set of groups belongs to the intercept; only their differences count.
        estimate, deviations = estimate - estimate.mean(), deviations - deviations.mean(axis=0)
    return bool((np.abs(estimate) > simultaneous_band(deviations, INTERVAL_LEVEL)).any())
