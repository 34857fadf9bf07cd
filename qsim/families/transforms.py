"""Transformations under which a share is fitted by least squares."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

Function = Callable[[np.ndarray], np.ndarray]


class Transform(NamedTuple):
    forward: Function
    inverse: Function
    log_jacobian: Function  # what takes a log density from the transformed scale to that of y


TRANSFORMS = {
    "raw": Transform(np.asarray, np.asarray, np.zeros_like),
    "arcsine": Transform(
        lambda y: np.arcsin(np.sqrt(y)),
        lambda z: np.sin(np.clip(z, 0, np.pi / 2)) ** 2,
        lambda y: -np.log(4 * y * (1 - y)) / 2,
    ),
    "logit": Transform(special.logit, special.expit, lambda y: -np.log(y * (1 - y))),
}
