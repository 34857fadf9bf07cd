"""The methods `beta-boosting` and `ls-boosting`. All taus of one set of options share a fit."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from qsim.families import beta
from qsim.families.transforms import TRANSFORMS
from qsim.fitters.boosting.driver import Boosted, boost
from qsim.fitters.boosting.models import BetaModel, DistributionModel, TransformedModel
from qsim.fitters.boosting.options import BetaOptions, LeastSquaresOptions
from qsim.fitters.boosting.smooth_families import BetaFamily, LeastSquaresFamily
from qsim.fitters.boosting.training import Training
from qsim.fitters.contract import Problem
from qsim.fitters.requirements import require_varying
from qsim.records.fit import Failure, Fit, Setting

_ROUNDING = 1e-9  # a rise in the mean log-likelihood that is too small to mention

Outcome = tuple[DistributionModel, Boosted]


def fit_beta(problem: Problem, settings: Sequence[Setting]) -> Iterator[Fit | Failure]:
    return _fit_each(problem, settings, _boost_beta)


def fit_least_squares(problem: Problem, settings: Sequence[Setting]) -> Iterator[Fit | Failure]:
    return _fit_each(problem, settings, _boost_least_squares)


def _fit_each(
    problem: Problem, settings: Sequence[Setting], fitter: Callable[[Problem, Training, Any], Outcome]
) -> Iterator[Fit | Failure]:
    training = Training(problem)
    require_varying(training.response, problem.response)
    distinct = list(dict.fromkeys(setting.options for setting in settings))
    for done, options in enumerate(distinct, start=1):
        model, boosted = fitter(problem, training, options)
        finite = all(np.isfinite(each.coefficients).all() for each in model.predictors.values())
        problem.progress(done / len(distinct))
        for setting in (setting for setting in settings if setting.options == options):
            if finite:
                yield boosted.as_fit(setting, problem.response, replace(model, tau=setting.tau))
            else:
                yield Failure(setting, problem.response, "the path diverged; use a smaller nu")


def _shares(problem: Problem, y: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """The response strictly between 0 and 1, and a note if it had to be moved."""
    beta.check_shares(y, f"the response '{problem.response}'")
    rows = problem.data.rows
    if not (at_ends := np.isin(problem.data.response(problem.response), (0, 1)).sum()):
        return y, []
    return beta.squeeze(y, rows), [
        f"'{problem.response}' is exactly 0 or 1 in {at_ends:,} of {rows:,} rows, so every value was moved "
        f"to (y * {rows - 1} + 0.5) / {rows}. Predictions are on that scale."
    ]


def _boost_beta(problem: Problem, training: Training, options: BetaOptions) -> Outcome:
    y, notes = _shares(problem, training.response)
    effects = problem.formula.effects
    designs = [training.design(effects), training.design(options.precision_effects(effects))]
    family = BetaFamily(y, options.nu, options.stabilisation, one_pass=options.start == "one-pass")
    boosted = boost(family, designs, training, options, watch_risk=options.stabilisation != "information")
    boosted.diagnostics["logit_link"] = True
    boosted.notes += notes
    if boosted.trace.rise > _ROUNDING:
        boosted.notes.append(
            "The training risk rose along the path, so its steps overshoot and the precision may be too low. "
            "Use a smaller nu, or stabilisation: information."
        )
    predictors = dict(zip(family.parameters, boosted.trace.models, strict=True))
    null = beta.constant_fit(y, training.weights)
    return BetaModel(0.5, problem.response, predictors, problem.data.rows, bool(notes), *null), boosted


def _boost_least_squares(problem: Problem, training: Training, options: LeastSquaresOptions) -> Outcome:
    y, weights, notes = training.response, training.weights, list[str]()
    # An untransformed share is moved too, so that its likelihood compares with the other models'.
    if options.transform != "raw" or 0 <= y.min() <= y.max() <= 1:
        y, notes = _shares(problem, y)
    transformed = TRANSFORMS[options.transform].forward(y)
    family = LeastSquaresFamily(transformed, options.nu)
    boosted = boost(family, [training.design(problem.formula.effects)], training, options)
    boosted.diagnostics["logit_link"] = options.transform == "logit"
    boosted.notes += notes

    def sd_around(fitted: np.ndarray) -> float:
        return float(np.sqrt(np.average((transformed - fitted) ** 2, weights=weights)))

    (predictor,), (mean,) = boosted.trace.models, family.offsets(weights)
    model = TransformedModel(
        tau=0.5,
        response=problem.response,
        predictors={"mean": predictor},
        training_rows=problem.data.rows,
        squeezed=bool(notes),
        transform=options.transform,
        sd=sd_around(predictor.predict(training.covariates).estimate),
        null_mean=float(mean),
        null_sd=sd_around(mean),
    )
    return model, boosted
