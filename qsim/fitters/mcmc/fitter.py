"""The sampler as a fitter: from settings to lanes, and from posteriors to fits."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from qsim.errors import InputError
from qsim.fitters.additive import AdditiveModel
from qsim.fitters.contract import Problem
from qsim.fitters.mcmc.chains import Lane
from qsim.fitters.mcmc.layout import Layout, lay_out
from qsim.fitters.mcmc.options import SamplerOptions
from qsim.fitters.mcmc.posterior import Posterior, Run
from qsim.numerics.intervals import simultaneous_band, summarise_rows
from qsim.numerics.lanes import WIDTH
from qsim.records.fit import INTERVAL_LEVEL, Failure, Fit, Selection, Setting
from qsim.terms.design import SplineSettings, build_design

MOST_KEPT_NUMBERS = 200_000_000  # draws times coefficients, for one fit


@dataclass(frozen=True)
class Standardisation:
    """The sampler works on `(y - centre) / scale`."""

    centre: float
    scale: float

    @classmethod
    def of(cls, y: np.ndarray, units: str) -> "Standardisation":
        # The quartiles, so that one wild value cannot set the scale of every prior.
        quartiles = float(np.subtract(*np.quantile(y, [0.75, 0.25]))) / 1.349
        use_quartiles = units == "standardised" and quartiles > 0
        return cls(float(np.median(y)), quartiles if use_quartiles else float(y.std(ddof=1)))

    def prior_unit(self, units: str) -> float:
        """What turns a prior variance in the options' units into one for the standardised response."""
        return {"standardised": 1, "bayesx": 1 / self.scale, "response": 1 / self.scale**2}[units]


def fit(problem: Problem, settings: Sequence[Setting]) -> Iterator[Fit | Failure]:
    y = problem.data.response(problem.response)
    if np.ptp(y) == 0:
        raise InputError(f"the response '{problem.response}' has the same value in every row")
    finished = count()
    for alike in _grouped(settings, lambda options: options.design_key):
        layout = _lay_out(problem, alike[0].options)
        for batch in _batches(alike):
            done, size = next(finished), len(_batches(settings))
            yield from _fit_batch(
                problem, layout, batch, lambda share, done=done: problem.progress((done + share) / size)
            )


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


def _lay_out(problem: Problem, options: SamplerOptions) -> Layout:
    splines = SplineSettings(knots=options.knots, difference_order=options.difference_order)
    design = build_design(problem.formula.effects, problem.data, splines)
    return lay_out(design, problem.data.covariates, options.centring)


def _fit_batch(
    problem: Problem, layout: Layout, settings: Sequence[Setting], progress: Callable[[float], None]
) -> Iterator[Fit | Failure]:
    options, y = settings[0].options, problem.data.response(problem.response)
    _check_memory(layout, options)
    standard = Standardisation.of(y, options.units)
    response = (y - standard.centre) / standard.scale
    lanes = [
        [
            Lane(setting.tau, _standardised(setting.options, standard), seed, response)
            for seed in _seeds(problem, setting)
        ]
        for setting in settings
    ]
    run = Run(layout, lanes, np.ones(len(y)), standard.prior_unit(options.units))
    for index, posterior in run.posteriors(progress):
        yield _result(problem, layout, settings[index], standard, posterior)


def _seeds(problem: Problem, setting: Setting) -> list:
    named = problem.seed.child(setting.options.model_dump(), setting.tau)
    return [named.child(chain) for chain in range(setting.options.chains)]


def _standardised(options: SamplerOptions, standard: Standardisation) -> SamplerOptions:
    if options.units != "response":
        return options
    shape, rate = options.sigma_prior
    return options.model_copy(update={"sigma_prior": (shape, rate / standard.scale)})


def _check_memory(layout: Layout, options: SamplerOptions) -> None:
    if options.iterations != "auto":
        kept = options.iterations // options.thin * options.chains * layout.design.size
        if kept > MOST_KEPT_NUMBERS:
            raise InputError(
                f"{kept:,} kept numbers are over the limit of {MOST_KEPT_NUMBERS:,}; raise `thin`"
            )


def _result(
    problem: Problem, layout: Layout, setting: Setting, standard: Standardisation, posterior: Posterior
) -> Fit | Failure:
    if not posterior.is_finite:
        return Failure(setting, problem.response, "the chain left the finite numbers")
    coefficients = posterior.mean * standard.scale
    coefficients[0] += standard.centre
    deviations = posterior.deviations.reshape(len(coefficients), -1) * np.float32(standard.scale)
    model = AdditiveModel(layout.design, coefficients, deviations, setting.options.chains)
    sigma = posterior.sigma.astype(float) * standard.scale
    return Fit(
        setting,
        problem.response,
        model,
        _selections(layout, model, posterior.inclusion),
        {**posterior.diagnostics, "sigma": float(sigma.mean())},
        arrays={"sigma": sigma},
    )


def _selections(layout: Layout, model: AdditiveModel, inclusion: np.ndarray | None) -> tuple[Selection, ...]:
    terms = layout.design.terms
    if inclusion is not None:
        return tuple(
            Selection(term.name, p >= 0.5, p) for term, p in zip(terms, inclusion.tolist(), strict=True)
        )
    return tuple(Selection(term.name, _excludes_zero(layout, model, term)) for term in terms)


def _excludes_zero(layout: Layout, model: AdditiveModel, term) -> bool:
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
