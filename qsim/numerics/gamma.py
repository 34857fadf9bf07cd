"""The log gamma and digamma functions of positive float64 lanes up to 1e30, to about 1e-13.

Both step from x to x + 8 by their recurrence, where Stirling's series needs few terms. No lane branches.
"""

import math

from qsim.numerics.elementary import log, polynomial
from qsim.numerics.jit import inline
from qsim.numerics.lanes import Lanes

_BERNOULLI = {12: -691 / 2730, 10: 5 / 66, 8: -1 / 30, 6: 1 / 42, 4: -1 / 30, 2: 1 / 6}
_DIGAMMA_SERIES = tuple(number / order for order, number in _BERNOULLI.items())
_LOG_GAMMA_SERIES = tuple(number / (order * (order - 1)) for order, number in _BERNOULLI.items())
_HALF_LOG_2_PI = math.log(2 * math.pi) / 2


@inline
def _rising_factors(x: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """`q = x (x + 7)`, and two quadratics in q whose product is `x (x + 1) ... (x + 7)`."""
    q = x * (x + 7)
    return q, q * (q + 12), (q + 6) * (q + 10)


@inline
def log_gamma(x: Lanes) -> Lanes:
    _, outer, inner = _rising_factors(x)
    inverse = 1 / (x + 8)
    series = inverse * polynomial(_LOG_GAMMA_SERIES, inverse * inverse)
    return (x + 7.5) * log(x + 8) - (x + 8) + _HALF_LOG_2_PI + series - log(outer * inner)


@inline
def digamma(x: Lanes) -> Lanes:
    q, outer, inner = _rising_factors(x)
    shared = 1 / (outer * inner * (x + 8))  # one division serves both quotients
    reciprocals = (2 * x + 7) * ((2 * q + 12) * inner + (2 * q + 16) * outer) * (x + 8) * shared
    inverse = outer * inner * shared
    square = inverse * inverse
    return log(x + 8) - 0.5 * inverse - square * polynomial(_DIGAMMA_SERIES, square) - reciprocals
