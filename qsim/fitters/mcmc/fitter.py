"""The sampler as a fitter: from settings to lanes, and from posteriors to fits."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
from scipy import sparse

from qsim.fitters.additive import AdditiveModel
from qsim.fitters.batches import grouped, lane_batches
from qsim.fitters.contract import Problem
from qsim.fitters.mcmc.chains import Chains
from qsim.fitters.mcmc.layout import Layout, lay_out
from qsim.fitters.mcmc.options import SamplerOptions
from qsim.fitters.mcmc.posterior import Posterior, Sampling, check_memory
from qsim.fitters.mcmc.target import Target
from qsim.fitters.selection import excludes_zero
from qsim.numerics.lanes import WIDTH
from qsim.records.fit import Failure, Fit, Selection, Setting
from qsim.terms.base import Term
from qsim.terms.design import SplineSettings, build_design


def fit(problem: Problem, settings: Sequence[Setting]) -> Iterator[Fit | Failure]:
    done = 0
    for alike in grouped(settings, lambda options: options.design_key):
        target = prepare(problem, alike[0].options)
        for batch in lane_batches(alike, lambda options: options.batch_key):
            progress = partial(_report, problem, done / len(settings), len(batch) / len(settings))
            yield from _fit_batch(target, batch, progress)
            done += len(batch)


def _report(problem: Problem, before: float, weight: float, share: float) -> None:
    problem.progress(before + weight * share)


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
    lanes = [lane for setting in settings for lane in target.lanes(setting)]
    batches = [
        Chains(target.layout, lanes[first : first + WIDTH], target.spread(options), target.prior_unit)
        for first in range(0, len(lanes), WIDTH)
    ]
    sampling = Sampling(batches, len(settings), options, _monitor(target.layout))
    for index, posterior in sampling.posteriors(progress):
        yield _result(target, settings[index], posterior)


def _monitor(layout: Layout) -> sparse.csr_array:
    """The quantities whose convergence is judged: the intercept, each effect at two rows, and sigma."""
    one = sparse.eye_array(1)
    effects = [
        ready.landmarks[sorted({ready.landmarks.shape[0] // 4, 3 * ready.landmarks.shape[0] // 4})]
        for ready in layout.prepared.values()
    ]
    return sparse.csr_array(sparse.block_diag([one, *effects, one]), dtype=np.float32)


def _result(target: Target, setting: Setting, posterior: Posterior) -> Fit | Failure:
    response, calibration = target.problem.response, target.calibration(setting)
    if not posterior.is_finite:
        return Failure(setting, response, "the chain left the finite numbers")
    coefficients = posterior.mean * target.scale
    coefficients[0] += target.centre
    deviations = posterior.deviations.reshape(len(coefficients), -1) * np.float32(target.scale)
    sigma = posterior.sigma.astype(float) * target.scale
    diagnostics = {**posterior.diagnostics, "sigma": float(sigma.mean())}
    if calibration:
        deviations += target.shift_errors(setting, calibration, deviations)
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
    assert model.deviations is not None
    rows, landmarks = layout.design.slices[term.name], layout.prepared[term].landmarks
    estimate, deviations = landmarks @ model.coefficients[rows], landmarks @ model.deviations[rows]
    is_groups = len(term.columns) == 1 and not layout.prepared[term].directions.size
    return excludes_zero(estimate, deviations, centred=is_groups)
