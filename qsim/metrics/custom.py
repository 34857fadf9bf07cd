"""A user's own metric: a function that names what it needs and returns a number."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from qsim.errors import InputError, QsimError, unknown
from qsim.records.dataset import Dataset
from qsim.records.fit import Estimate, Fit

ARGUMENTS = ("y", "prediction", "tau", "truth", "lower", "upper", "sd", "x", "fit")


@dataclass(frozen=True, eq=False)
class CustomMetric:
    name: str
    function: Callable[..., Any]
    wanted: tuple[str, ...]
    needed: tuple[str, ...]  # the arguments without a default

    @classmethod
    def of(cls, name: str, function: Callable[..., Any]) -> "CustomMetric":
        parameters = inspect.signature(function).parameters.values()
        named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        needed = tuple(each.name for each in named if each.default is each.empty)
        for argument in needed:
            if argument not in ARGUMENTS:
                raise InputError(f"metric {name}: {unknown('argument', argument, ARGUMENTS)}")
        return cls(name, function, tuple(each.name for each in named if each.name in ARGUMENTS), needed)

    def measure(
        self, fit: Fit, test: Dataset, prediction: Estimate, truth: np.ndarray | None, tau: float
    ) -> float | None:
        """The metric, or None where it needs a truth or an interval that this fit lacks."""
        estimate, sd, lower, upper = prediction
        values = (test.response(fit.response), estimate, tau, truth, lower, upper, sd, test.covariates, fit)
        offered = dict(zip(ARGUMENTS, values, strict=True))
        if any(offered[name] is None for name in self.needed):
            return None
        result = self.function(**{name: _own_copy(name, offered[name]) for name in self.wanted})
        if result is None:
            return None
        if np.ndim(result) or np.asarray(result).dtype.kind not in "biuf":
            raise QsimError(f"metric {self.name} must return one number, not {result!r:.60}")
        return None if math.isnan(result) else float(result)


def _own_copy(name: str, value: Any) -> Any:
    """Other fits are scored on the same arrays, and a metric may well sort or subtract in place."""
    if name == "x":
        return {column: values.copy() for column, values in value.items()}
    return value.copy() if isinstance(value, np.ndarray) else value
