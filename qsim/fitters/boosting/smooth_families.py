"""The beta likelihood and squared error as families of the driver."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import special

from qsim.families.beta import constant_fit, one_pass_fit
from qsim.families.smooth import BetaLikelihood, SquaredError
from qsim.fitters.boosting import gradient_path
from qsim.fitters.boosting.driver import KernelPaths
from qsim.fitters.boosting.gradient_path import (
    HISTORY,
    STABILISATIONS,
    GradientPath,
    Predictor,
    Rows,
    Scratch,
)
from qsim.fitters.boosting.learners import Learners
from qsim.fitters.boosting.training import Folds
from qsim.fitters.boosting.tuning import StoppingRule
from qsim.numerics.lane_arrays import Buffer, indices_of, numbers_of, records_of
from qsim.numerics.runs import padded, padded_length, zeros


@dataclass(frozen=True, eq=False)
class SmoothFamily(ABC):
    y: np.ndarray
    nu: float
    stabilisation: str = "none"

    parameters: ClassVar[tuple[str, ...]]
    stopping: ClassVar[StoppingRule]

    @abstractmethod
    def offsets(self, weights: np.ndarray) -> np.ndarray:
        """The link values that a path starts from."""

    @abstractmethod
    def record(self, y: np.ndarray, link_values: np.ndarray) -> Any:
        """What the kernel needs of some rows."""

    def start(self, folds: Folds) -> "GradientPaths":
        return GradientPaths(self, folds)


@dataclass(frozen=True, eq=False)
class LeastSquaresFamily(SmoothFamily):
    parameters = ("mean",)
    stopping = StoppingRule(shortest=100)

    def offsets(self, weights: np.ndarray) -> np.ndarray:
        return np.array([np.average(self.y, weights=weights)])

    def record(self, y: np.ndarray, link_values: np.ndarray) -> SquaredError:
        return SquaredError(padded(link_values), padded(y))


@dataclass(frozen=True, eq=False)
class BetaFamily(SmoothFamily):
    one_pass: bool = False

    parameters = ("mean", "precision")
    stopping = StoppingRule(shortest=100, unit=1.0)  # a log-likelihood has no zero to take shares of

    def offsets(self, weights: np.ndarray) -> np.ndarray:
        mean, precision = (one_pass_fit if self.one_pass else constant_fit)(self.y, weights)
        return np.array([special.logit(mean), np.log(precision)])

    def record(self, y: np.ndarray, link_values: np.ndarray) -> BetaLikelihood:
        return BetaLikelihood(padded(link_values), padded(np.log(y)), padded(np.log1p(-y)))


class GradientPaths(KernelPaths):
    def __init__(self, family: SmoothFamily, folds: Folds) -> None:
        self._family, self._folds = family, folds
        self._offsets = [family.offsets(weights) for weights in folds.weights]
        self._predictors = [self._predictors_of(fold) for fold in range(len(folds.weights))]
        paths = [self._path(fold) for fold in range(len(folds.weights))]
        super().__init__(gradient_path.advance, paths, _scratch(folds))

    def _predictors_of(self, fold: int) -> list[Predictor]:
        pairs = zip(self._folds.learners, self._folds.smoothers, strict=True)
        return [_predictor(learners, smoothers[fold]) for learners, smoothers in pairs]

    def _path(self, fold: int) -> GradientPath:
        return GradientPath(
            nu=self._family.nu,
            stabilisation=STABILISATIONS.index(self._family.stabilisation),
            total_weight=float(self._folds.weights[fold].sum()),
            predictors=records_of(self._predictors[fold]),
            training=self._rows(self._folds.weights[fold], self._offsets[fold]),
            scored=self._rows(self._folds.scoring[fold], self._offsets[fold]),
        )

    def _rows(self, weights: np.ndarray, offsets: np.ndarray) -> Rows:
        index = np.flatnonzero(weights)
        link_values = np.repeat(offsets[:, None], len(index), axis=1)
        return Rows(
            indices_of(index), padded(weights[index]), self._family.record(self._family.y[index], link_values)
        )

    def coefficients(self) -> list[np.ndarray]:
        pairs = zip(self._folds.learners, self._predictors[0], self._offsets[0], strict=True)
        return [
            learners.design_coefficients(each.coefficients.values, offset) for learners, each, offset in pairs
        ]


def _predictor(learners: Learners, smoothers: Buffer) -> Predictor:
    """Before the first iteration, all learners count as scored on a gradient of zeros."""
    count = len(learners.names)
    return Predictor(
        learners=learners.records,
        smoothers=smoothers,
        coefficients=learners.vector(),
        gradients=zeros(HISTORY * padded_length(learners.rows)),
        roots=zeros(count),
        scored_at=numbers_of(np.full(count, -1), np.int64),
        ceilings=zeros(count),
    )


def _scratch(folds: Folds) -> Scratch:
    rows = folds.learners[0].rows
    size = max(each.size + each.overhang for each in folds.learners)
    return Scratch(
        gradient=zeros(rows),
        information=zeros(rows),
        amounts=zeros(rows),
        spread=zeros(rows),
        fitted=zeros(rows),
        losses=zeros(rows),
        order=indices_of(np.zeros(rows)),
        distances=zeros(HISTORY),
        sums=zeros(size),
        state=zeros(size),
        fit=zeros(size),
    )
