"""What Python plug-ins and external commands share: their registry entry, their model and their fitter."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from qsim.fitters.contract import Fitter, Method, Problem
from qsim.records.dataset import Covariates
from qsim.records.fit import Estimate, Fit, Setting


@dataclass(frozen=True)
class PluginMethod(Method):
    digest: str = ""  # of its code; stored rows go stale when it changes
    singly: bool = True  # gains nothing from a batch, so each fit has its own time and time limit


@dataclass(frozen=True)
class PluginModel:
    """A model that can only predict."""

    predict: Callable[[Covariates], Estimate]

    def main_effect(self, column: str, values: np.ndarray) -> None:
        return None

    def slopes(self) -> Mapping[str, Estimate]:
        return {}


def one_by_one(fit_one: Callable[[Problem, Setting, int], Fit]) -> Fitter:
    """Make a fitter of a function of one setting and its seed."""

    def fit(problem: Problem, settings: Sequence[Setting]) -> Iterator[Fit]:
        for done, setting in enumerate(settings, start=1):
            seed = problem.seed.child(setting.options.model_dump(), setting.tau)
            yield fit_one(problem, setting, seed.integer())
            problem.progress(done / len(settings))

    return fit


def targets(problem: Problem) -> Covariates:
    """The rows to predict along with the fit."""
    return problem.data.covariates if problem.targets is None else problem.targets


def refitting(problem: Problem, known: Estimate, refit: Callable[[Covariates], Estimate]) -> PluginModel:
    """The model of a method that fits and predicts in one go: for other rows it must run again."""
    return PluginModel(lambda covariates: known if covariates is targets(problem) else refit(covariates))
