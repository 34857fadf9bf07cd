"""Short fits that learn each row's spread and the shape of the residuals. They serve every tau alike."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from qsim.errors import QsimError
from qsim.fitters.mcmc.calibration import residual_law
from qsim.fitters.mcmc.chains import Chains, Lane
from qsim.fitters.mcmc.layout import Layout
from qsim.fitters.mcmc.options import NBPSS, SamplerOptions
from qsim.numerics.lanes import WIDTH
from qsim.numerics.loss import check_loss
from qsim.records.seed import Seed

_WARMUP, _STAGE, _ITERATIONS, _THIN = 150, 10, 150, 3
_SPREAD_LEVEL = 0.75  # the log of a residual's size is pinned down better at this level than at its median
# sigma over the mean check loss, by level. The median errs towards overfitting, which left-out residuals
# forgive; the spread is about calibrated, since its noise would pass into every fit.
_SIGMA_PER_LOSS = {0.5: 1.0, _SPREAD_LEVEL: 1.5}
_SMALLEST_SIGMA = 1e-6  # of the standardised response; an exact fit would take it to zero
_ROUNDS = 2
# Left-out residuals overstate the errors and left-in ones understate them. Leaning towards the first errs on
# the side of wide intervals and few false selections.
_LEFT_IN_SHARE = 0.25
_ROWS_AT_ONCE = 2_000
_OPTIONS = cast(SamplerOptions, NBPSS.resolve({"calibrate": False, "c": 0.05}))


@dataclass(frozen=True, eq=False)
class Pilot:
    spread: np.ndarray  # by row, with geometric mean 1
    law: np.ndarray  # of a residual over its row's spread
    leverage: float  # effective parameters per row


def run_pilot(layout: Layout, response: np.ndarray, seed: Seed) -> Pilot:
    """Fit the median, then the log size of its residuals, and both again with the spread that this gave."""
    spread = equal = np.ones(len(response))
    # Where most responses are equal, their residuals are sampling noise. They must not set the typical size.
    values, counts = np.unique(response, return_counts=True)
    untied = response != values[counts.argmax()] if counts.max() > 1 else slice(None)
    for round_ in range(_ROUNDS):
        left_out, left_in, leverage = _residuals(layout, response, 0.5, spread, seed.child("median", round_))
        size = np.abs(left_out - np.median(left_out))
        log_size = np.log(size + 0.1 * spread * (np.median((size / spread)[untied]) or size.mean()))
        unexplained, _, _ = _residuals(layout, log_size, _SPREAD_LEVEL, equal, seed.child("spread", round_))
        log_spread = log_size - unexplained
        spread = np.exp(log_spread - log_spread.mean())
    if not np.isfinite(spread).all():
        raise QsimError("the pilot fits of the calibration left the finite numbers")
    errors = left_out + _LEFT_IN_SHARE * (left_in - left_out)
    return Pilot(spread, residual_law(errors / spread), leverage)


def _warm_up(layout: Layout, response: np.ndarray, tau: float, spread: np.ndarray, seed: Seed) -> Chains:
    """Chains whose sigma follows the check loss. It is set from outside, so that wild rows can be capped."""
    lanes = [Lane(tau, _OPTIONS, seed.child(lane), response, sigma=1.0) for lane in range(WIDTH)]
    chains = Chains(layout, lanes, spread, 1.0)
    for _ in range(_WARMUP // _STAGE):
        loss = check_loss((response[:, None] - layout.matrix @ chains.coefficients) / spread[:, None], tau)
        capped = np.minimum(loss, 10 * np.quantile(loss, 0.9) or np.inf)
        chains.likelihood.sigma.values[:] = max(_SIGMA_PER_LOSS[tau] * capped.mean(), _SMALLEST_SIGMA)
        list(chains.run(_STAGE, _WARMUP + 1))
    chains.restart_record()
    return chains


def _residuals(
    layout: Layout, response: np.ndarray, tau: float, spread: np.ndarray, seed: Seed
) -> tuple[np.ndarray, np.ndarray, float]:
    """Each row's residual from a fit without it and with it, and the effective parameters per row."""
    chains = _warm_up(layout, response, tau, spread, seed)
    draws = np.hstack([draw for piece in chains.run(_ITERATIONS, _THIN) for draw in piece], dtype=float)
    coefficients = draws[:-1] + np.tile(chains.origin.values, _ITERATIONS // _THIN)
    sigma = chains.likelihood.sigma.values[0, 0]
    parts = []
    for first in range(0, len(response), _ROWS_AT_ONCE):
        rows = slice(first, first + _ROWS_AT_ONCE)
        residuals = response[rows, None] - layout.matrix[rows] @ coefficients
        loss = check_loss(residuals, tau) / (sigma * spread[rows, None])
        parts.append([_reweigh(residuals, loss), residuals.mean(axis=1), loss.var(axis=1)])
    left_out, left_in, influence = np.hstack(parts)
    return left_out, left_in, float(influence.mean())


def _reweigh(residuals: np.ndarray, loss: np.ndarray) -> np.ndarray:
    """Take each row out of the posterior by importance weights, truncated as in Ionides (2008)."""
    weights = np.exp(loss - loss.max(axis=1, keepdims=True))
    weights = np.minimum(weights, weights.mean(axis=1, keepdims=True) * np.sqrt(loss.shape[1]))
    return np.vecdot(weights, residuals) / weights.sum(axis=1)
