"""Posterior or bootstrap draws, by name and by chain."""

from collections.abc import Sequence

import numpy as np

from qsim.analysis.coefficients import INTERCEPT, Coefficient
from qsim.errors import InputError
from qsim.fitters.additive import AdditiveModel
from qsim.records.fit import Fit


def posterior_draws(fit: Fit, linear: Sequence[Coefficient]) -> dict[str, np.ndarray]:
    """Linear effects in the data's units, the coefficients of each other term, and the scale."""
    model = fit.model
    if not isinstance(model, AdditiveModel) or model.deviations is None:
        raise InputError("this fit has no draws; the samplers have them, and `linear` has bootstrap draws")
    draws = {
        item.term: (item.value.estimate + item.deviations).reshape(model.chains, -1)
        for item in linear
        if item.deviations is not None
    }
    for name, rows in model.design.slices.items():
        if not name.startswith("lin("):
            values = model.coefficients[rows] + model.deviations[rows].T
            draws[name] = values.reshape(model.chains, -1, values.shape[1])
    if INTERCEPT not in draws:
        draws["level"] = (model.coefficients[:1] + model.deviations[0]).reshape(model.chains, -1)
    return draws | ({"sigma": np.asarray(fit.arrays["sigma"], dtype=float)} if "sigma" in fit.arrays else {})
