"""Move a joint fit onto its quantiles.

With two or more responses the likelihood is not the check loss, so under errors of any law but its own
it estimates some other location. Only an intercept is off if the errors have one law in all rows; slopes are
off too if their spread depends on the covariates. So each response's residuals get a quantile regression of
their own, which is consistent under any law, and its coefficients are added.

That regression is the same sampler with one response, where the likelihood is the check loss. Its scale is
fixed at `tau * (1 - tau) / density`, which gives its posterior the spread of the estimate. Its slopes have the
L1/2 prior, in units of their standard error: where the joint fit is right, they stay small and it is kept.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from qsim.families.quantile import spread
from qsim.fitters.mcmc.posterior import Posterior
from qsim.fitters.multivariate.chains import Target, sample
from qsim.fitters.multivariate.layout import Layout

_PRIOR = {"lambda_prior": (1.0, 1.0), "smoothing": 0.0}


def correct(
    layout: Layout, target: Target, margins: Sequence[Posterior], progress: Callable[[float], None]
) -> list[Posterior]:
    """`margins` are the joint posterior of each response's coefficients, and `layout` is for one response."""
    rows = len(layout.matrix)
    options = target.options.model_copy(update=_PRIOR)
    targets, starts, errors = [], [], []
    for index, (margin, tau) in enumerate(zip(margins, target.levels, strict=True)):
        residuals = target.responses[index] - layout.matrix @ margin.mean
        starts.append(np.quantile(residuals, tau))
        errors.append(np.sqrt(tau * (1 - tau) / rows) * inverse_density(residuals, tau))
        scaled = (residuals - starts[-1]) / errors[-1]
        seed = target.seed.child("correction", index)
        targets.append(Target(scaled[None], np.array([tau]), options, seed, np.sqrt(tau * (1 - tau) * rows)))
    information = layout.matrix.T @ layout.matrix / rows
    parts = zip(margins, sample(layout, targets, progress), starts, errors, strict=True)
    return [_combine(*part, information) for part in parts]


def inverse_density(residuals: np.ndarray, tau: float) -> float:
    """The slope of the quantile function, from a difference over normal scores: exact for a normal law."""
    score, reach = special.ndtri(tau), 1.6 * len(residuals) ** -0.2
    # Stay among the rows, since beyond them the sample's quantiles stand still.
    outermost = -special.ndtri(1 / (len(residuals) + 1))
    centre = np.clip(score, -max(outermost - reach, 0), max(outermost - reach, 0))
    low, high = np.quantile(residuals, special.ndtr([centre - reach, centre + reach]))
    width = max((high - low) / (2 * reach), 0.1 * spread(residuals, np.ones(len(residuals))))  # for ties
    return width * np.sqrt(2 * np.pi) * np.exp(score**2 / 2)


def _combine(
    joint: Posterior, change: Posterior, start: float, error: float, information: np.ndarray
) -> Posterior:
    """Had the joint fit been another of its draws, the change would have undone a part of the difference.

    That part is the change's covariance times the information: all where the data decide the change, and
    nothing where its prior does.
    """
    size, chains, _ = joint.deviations.shape
    count = min(joint.deviations.shape[2], change.deviations.shape[2])
    first, second = (part.deviations[:size, :, -count:].reshape(size, -1) for part in (joint, change))
    undone = second @ ((second.T @ information).astype(np.float32) / second.shape[1]) @ first
    mean = joint.mean + error * change.mean[:size]
    mean[0] += start
    deviations = (first - undone + np.float32(error) * second).reshape(size, chains, count)
    worst = {"ess_min": min, "rhat_max": max, "converged": min, "iterations": max}
    diagnostics = {
        name: pick(joint.diagnostics[name], change.diagnostics[name]) for name, pick in worst.items()
    }
    return replace(joint, mean=mean, deviations=deviations, diagnostics=diagnostics)
