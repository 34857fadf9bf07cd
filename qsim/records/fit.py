"""What a fitter gives back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from qsim.records.dataset import Covariates

INTERVAL_LEVEL = 0.95


class Estimate(NamedTuple):
    """Point estimates, with their sd and 95% intervals where the method has them."""

    estimate: np.ndarray
    sd: np.ndarray | None = None
    lower: np.ndarray | None = None
    upper: np.ndarray | None = None


class Selection(NamedTuple):
    """Whether a method kept one effect."""

    effect: str
    selected: bool
    inclusion: float | None = None  # a probability, where the method has one
    parameter: str | None = None  # "mean" or "precision", in models that have both


class Model(Protocol):
    """A fitted model of one quantile of one response."""

    def predict(self, covariates: Covariates) -> Estimate:
        """The conditional quantile of each row."""

    def main_effect(self, column: str, values: np.ndarray) -> Estimate | None:
        """The curve or map of one column at `values`, centred over them; None if the model has none."""

    def slopes(self) -> Mapping[str, Estimate]:
        """Linear effects in the data's units, by effect name, as arrays of length 1."""


@dataclass(frozen=True, eq=False)
class Setting:
    """One fit that is asked for."""

    tau: float
    options: Any  # an instance of the method's `Options`


@dataclass(frozen=True, eq=False)
class Fit:
    """The result of one setting, for one response."""

    setting: Setting
    response: str
    model: Model
    selections: tuple[Selection, ...] = ()
    diagnostics: Mapping[str, float | int | bool] = field(default_factory=dict)  # columns of `fits`
    notes: tuple[str, ...] = ()  # sentences that the user should read
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)  # such as a tuning path, to save and draw


@dataclass(frozen=True, eq=False)
class Failure:
    """A setting that failed while its neighbours in the batch did not."""

    setting: Setting
    response: str
    message: str
