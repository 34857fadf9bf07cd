"""Choose the working likelihood for one quantile level, given the law of the standardised residuals.

The working likelihood is an asymmetric Laplace law of scale sigma, blurred by a normal one of sd
`bandwidth`. With psi its score and z a residual, a fit solves `E psi(z - location) = 0`. Its error has the
variance `I / J**2` per row, with `I = E psi**2` and `J = E psi'`, while the posterior claims `1 / J`. So:

1. For each ratio of bandwidth to sigma, their size is chosen to make `I = J`.
2. Blurring moves `location` off the quantile. The response is shifted by the difference.
3. More blur lowers the variance, but leans more on residuals having one shape in all rows. The ratio that is
   taken has the least variance plus an allowance for that. It falls to zero as rows per parameter grow.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

_SCORES = np.linspace(-6, 6, 601)
_WEIGHTS = np.exp(-(_SCORES**2) / 2) / np.exp(-(_SCORES**2) / 2).sum()
_BLUR_RATIOS = np.geomspace(0.1, 30, 14)[:, None]
_ALLOWANCE = 0.4  # the share of the shift that may be wrong in any one row


@dataclass(frozen=True)
class Calibration:
    """In units of a row's spread."""

    sigma: float
    bandwidth: float
    shift: float  # to add to the response
    information: float  # J: what one row tells of the quantile
    shift_variance: float  # what estimating the shift adds to the intercept's variance, times the rows


def residual_law(residuals: np.ndarray) -> np.ndarray:
    """The residuals' quantiles at the normal scores `_SCORES`, smoothed, and continued beyond the data.

    Smoothing over normal scores adapts to sparse tails, and has no bias for a normal law.
    """
    count, step = len(residuals), _SCORES[1] - _SCORES[0]
    centre = np.median(residuals)
    size = np.median(np.abs(residuals - centre)) or np.mean(np.abs(residuals - centre)) or 1.0
    # Far values are drawn in, so that one wild row cannot leak into its neighbours.
    ordered = np.arcsinh(np.sort(residuals - centre) / (8 * size))
    scores = special.ndtri((np.arange(count) + 0.5) / count)
    offsets = np.arange(-50, 51) * step
    kernel = np.exp(-((offsets / min(0.8 * count**-0.2, 0.35)) ** 2) / 2)
    inside = np.interp(_SCORES[np.abs(_SCORES) <= scores[-1]], scores, ordered)
    padded = np.pad(
        inside, (len(_SCORES) - len(inside) + len(kernel) - 1) // 2, "reflect", reflect_type="odd"
    )
    smooth = np.convolve(padded, kernel / kernel.sum(), "valid")
    return centre + size * (8 * np.sinh(smooth) + 1e-3 * _SCORES)  # tied residuals get a sliver of spread


def calibrate(law: np.ndarray, tau: float, leverage: float) -> Calibration:
    """`leverage` is the effective number of parameters per row."""
    score = special.ndtri(tau)
    quantile = np.interp(score, _SCORES, law)
    width = np.interp(score, _SCORES, np.gradient(law, _SCORES))
    inverse_density = width * np.sqrt(2 * np.pi) * np.exp(score**2 / 2)
    sigma, bandwidth, location, information, variance = _match_information(
        law - quantile, tau, inverse_density
    )
    risk = variance * leverage + _ALLOWANCE**2 * (location**2 + bandwidth**2 / 4)
    best = np.nanargmin(risk)
    unexplained = max(tau * (1 - tau) * inverse_density**2 - variance[best], 0)
    return Calibration(sigma[best], bandwidth[best], -location[best], information[best], unexplained)


def _match_information(residuals: np.ndarray, tau: float, inverse_density: float) -> np.ndarray:
    """For each blur ratio: sigma, the bandwidth, the location, J and `I / J**2`, by a damped iteration."""
    steep = max(tau, 1 - tau)
    size = np.full_like(_BLUR_RATIOS, tau * (1 - tau) * inverse_density / steep)
    location = np.zeros_like(size)
    for _ in range(60):
        sigma = steep * size / np.hypot(1, _BLUR_RATIOS)
        bandwidth = _BLUR_RATIOS * sigma / steep
        score, slope = _score(residuals - location, tau, sigma, bandwidth)
        mean, square, information = (np.vecdot(part, _WEIGHTS)[:, None] for part in (score, score**2, slope))
        information = np.maximum(information, 1e-6 / size**2)
        move = np.clip(mean / information, -size, size)
        growth = np.clip(np.sqrt((square - mean**2) / information), 0.7, 1.4)
        settled = (np.abs(move) < 1e-3 * size) & (np.abs(growth - 1) < 1e-3)
        if settled.all():
            break
        location, size = location + move, size * growth
    return np.hstack([sigma, bandwidth, location, information, square / information**2]).T


def _score(
    residual: np.ndarray, tau: float, sigma: np.ndarray, bandwidth: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """psi and psi'. The density is a sum of two blurred exponentials, and psi a mix of their rates."""
    rate_above, rate_below = tau / sigma, (1 - tau) / sigma
    standard = np.clip(residual / bandwidth, -1e4, 1e4)
    above, below = (
        _log_mills(standard - rate_above * bandwidth),
        _log_mills(-standard - rate_below * bandwidth),
    )
    share = special.expit(above - below)
    steepness = (np.exp(-above) + np.exp(-below)) / bandwidth - 1 / sigma
    return share / sigma - rate_below, share * (1 - share) * steepness / sigma


def _log_mills(x: np.ndarray) -> np.ndarray:
    """The log of the normal distribution function over its density."""
    return special.log_ndtr(x) + (x**2 + np.log(2 * np.pi)) / 2
