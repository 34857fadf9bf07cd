"""The one boosting driver: tune the number of iterations, fit, and deselect. A family supplies the paths."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from qsim.fitters.additive import AdditiveModel
from qsim.fitters.boosting.learners import INTERCEPT
from qsim.fitters.boosting.options import PathOptions
from qsim.fitters.boosting.training import Folds, Training
from qsim.fitters.boosting.tuning import Curve, StoppingRule, tune
from qsim.numerics.lane_arrays import indices_of, numbers_of, records_of
from qsim.records.fit import Fit, Model, Selection, Setting
from qsim.terms.design import Design

_UPDATES_PER_CALL = 20_000  # between calls, Python can answer Ctrl-C


class KernelPaths(ABC):
    """A path for each fold, and their kernel. An iteration updates each predictor in turn."""

    def __init__(self, kernel: Callable[..., None], paths: Sequence[Any], workspace: Any) -> None:
        self._kernel, self._done = kernel, 0
        self._records = records_of(paths), records_of([workspace])

    def advance(self, stops: np.ndarray, chosen: np.ndarray | None = None) -> np.ndarray:
        """Go on until the count of updates reaches each stop, and return the (folds, stops) losses there.

        For a single fold, the uint32 array `chosen` receives the position of each new update's learner.
        """
        losses = np.empty((len(self._records[0]), len(stops)))
        record = indices_of([] if chosen is None else chosen)
        self._kernel(*self._records, self._done, numbers_of(stops, np.int64), numbers_of(losses), record)
        self._done = int(stops[-1])
        return losses

    @abstractmethod
    def coefficients(self) -> list[np.ndarray]:
        """Those of the first fold, for each predictor's design."""


class Family(Protocol):
    """A loss, and the response that it is taken of."""

    @property
    def parameters(self) -> tuple[str | None, ...]:
        """The name of each predictor."""

    @property
    def stopping(self) -> StoppingRule: ...

    def start(self, folds: Folds) -> KernelPaths: ...


class Trace(NamedTuple):
    """A finished path on all rows, with one entry for each predictor."""

    models: list[AdditiveModel]
    counts: list[dict[str, int]]  # how often each learner was chosen
    falls: list[dict[str, float]]  # how far each learner lowered the risk, if that was watched
    rise: float  # the most that the risk rose in one update, if that was watched


@dataclass(eq=False)
class Boosted:
    """The parts of a `Fit` that do not depend on the family."""

    trace: Trace
    selections: tuple[Selection, ...]
    diagnostics: dict[str, float | int | bool]
    notes: list[str] = field(default_factory=list)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)

    def as_fit(self, setting: Setting, response: str, model: Model) -> Fit:
        return Fit(
            setting, response, model, self.selections, self.diagnostics, tuple(self.notes), self.arrays
        )


def boost(
    family: Family,
    designs: Sequence[Design],
    training: Training,
    options: PathOptions,
    watch_risk: bool = False,
) -> Boosted:
    """Fit one predictor per design."""
    if options.mstop == "auto":
        curve = out_of_bag_curve(family, training.bootstrap(designs, options), options.max_mstop)
        position = family.stopping.best(curve)
        if options.prefer_empty and not curve.beats_constant(position):
            position = 0
        mstop = int(curve.iterations[position])
    else:
        curve, mstop = None, options.mstop

    trace = follow(family, training.whole(designs, options), mstop, watch_risk or options.deselect > 0)
    if options.deselect:
        kept = training.reduced(designs, options, _unimportant(trace, options.deselect))
        trace = follow(family, kept, mstop, watch_risk)

    selections = tuple(
        Selection(term.name, counts.get(term.name, 0) > 0, parameter=parameter)
        for parameter, design, counts in zip(family.parameters, designs, trace.counts, strict=True)
        for term in design.terms
    )
    boosted = Boosted(trace, selections, {"mstop": mstop})
    if curve is not None:
        _describe_tuning(boosted, curve, position)
    return boosted


def out_of_bag_curve(family: Family, folds: Folds, longest: int) -> Curve:
    paths, predictors = family.start(folds), len(folds.learners)
    return tune(lambda points: paths.advance(points * predictors), family.stopping, longest)


def follow(family: Family, whole: Folds, mstop: int, watch_risk: bool) -> Trace:
    """Boost a single fold for `mstop` iterations."""
    paths, predictors = family.start(whole), len(whole.learners)
    most = max(len(learners.names) for learners in whole.learners)
    counts, falls = np.zeros((predictors, most), dtype=int), np.zeros((predictors, most))
    risk, rise = paths.advance(np.array([0]))[0], 0.0
    for first in range(0, mstop * predictors, _UPDATES_PER_CALL):
        updates = np.arange(first, min(first + _UPDATES_PER_CALL, mstop * predictors))
        chosen = np.zeros(len(updates), dtype=np.uint32)
        risk = np.r_[risk[-1], paths.advance(updates + 1 if watch_risk else updates[-1:] + 1, chosen)[0]]
        np.add.at(counts, (updates % predictors, chosen), 1)
        if watch_risk:
            np.add.at(falls, (updates % predictors, chosen), -np.diff(risk))
            rise = float(np.max(np.diff(risk), initial=rise))

    def by_name(table: np.ndarray) -> list[dict]:
        return [
            dict(zip(each.names, row, strict=False))
            for each, row in zip(whole.learners, table.tolist(), strict=True)
        ]

    pairs = zip(whole.learners, paths.coefficients(), strict=True)
    models = [AdditiveModel(learners.design, coefficients) for learners, coefficients in pairs]
    return Trace(models, by_name(counts), by_name(falls), rise)


def _unimportant(trace: Trace, share: float) -> list[set[str]]:
    """The learners of each predictor that brought less than `share` of the effects' fall in risk.

    The intercept's part is left out of the total: from a poor start it would dwarf every effect.
    """
    effects = [{name: fall for name, fall in falls.items() if name != INTERCEPT} for falls in trace.falls]
    least = share * sum(sum(falls.values()) for falls in effects)
    return [{name for name, fall in falls.items() if fall < least or fall <= 0} for falls in effects]


def _describe_tuning(boosted: Boosted, curve: Curve, position: int) -> None:
    length = int(curve.iterations[-1])
    boosted.diagnostics |= {
        "path_length": length,
        "mstop_capped": curve.capped,
        "converged": not curve.capped,
        "out_of_bag_loss": float(curve.mean[position]),
    }
    boosted.arrays |= {
        "iterations": curve.iterations,
        "out_of_bag_loss": curve.mean,
        "fold_losses": curve.losses,
    }
    if curve.capped:
        boosted.notes.append(
            f"Tuning reached max_mstop = {length:,} before the out-of-bag loss had passed its minimum, "
            "so the fit may be too stiff. Raise max_mstop or nu."
        )
