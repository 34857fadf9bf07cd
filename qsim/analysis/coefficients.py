"""Linear effects in the data's units: slopes, and contrasts between levels or dummies."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from qsim.analysis.aliasing import Alias
from qsim.fitters.additive import AdditiveModel, summarise_draws
from qsim.records.fit import Estimate, Model
from qsim.terms.groups import Groups
from qsim.terms.linear import Linear

INTERCEPT = "intercept"


class Coefficient(NamedTuple):
    parameter: str | None  # "mean" or "precision", in models that have both
    effect: str
    term: str  # what is measured: the effect itself, or a contrast within it
    value: Estimate  # arrays of length 1
    deviations: np.ndarray | None = None  # (draws,)
    spread: float = 1.0  # a typical change of the covariate: its sd, or 1 for a contrast


def predictors(model: Model) -> Mapping[str | None, AdditiveModel]:
    """The additive predictors of a model, by parameter. A plug-in's model has none."""
    return {None: model} if isinstance(model, AdditiveModel) else getattr(model, "predictors", {})


def is_distribution(model: Model) -> bool:
    """Whether a model is of the whole distribution, and so has the same effects at every tau."""
    return hasattr(model, "parameters")


def coefficients(model: Model, aliases: Sequence[Alias]) -> list[Coefficient]:
    if not predictors(model):
        return [Coefficient(None, name, name, value) for name, value in model.slopes().items()]
    found = []
    for parameter, predictor in predictors(model).items():
        for effect, term, weights, spread in _combinations(predictor, aliases):
            rows, factors = list(weights), np.array([*weights.values()])
            estimate = np.array([factors @ predictor.coefficients[rows]])
            deviations = None if predictor.deviations is None else factors @ predictor.deviations[rows]
            value = summarise_draws(estimate, None if deviations is None else deviations[None])
            found.append(Coefficient(parameter, effect, term, value, deviations, spread))
    return found


class _Combination(NamedTuple):
    effect: str
    term: str
    weights: dict[int, float]  # by the position of the model's coefficient
    spread: float = 1.0


def _combinations(model: AdditiveModel, aliases: Sequence[Alias]) -> Iterator[_Combination]:
    design = model.design
    slopes = {term.name: term for term in design.terms if isinstance(term, Linear)}
    baselines = {
        f"lin({column})": slopes.get(f"lin({alias.columns[0]})")
        for alias in aliases
        if alias.dummies
        for column in alias.columns
    }
    if all(term.name.startswith("lin(") and len(term.columns) == 1 for term in design.terms):
        yield _intercept(model, baselines)
    for term in design.terms:
        first = design.slices[term.name].start
        if isinstance(term, Groups) and term.name.startswith("lin("):
            yield from _levels(term, first)
        elif isinstance(term, Linear) and (baseline := baselines.get(term.name)) is None:
            yield _Combination(term.name, term.name, {first: 1 / term.scale}, term.scale)
        elif isinstance(term, Linear) and baseline is not None and baseline is not term:
            weights = {first: 1 / term.scale, design.slices[baseline.name].start: -1 / baseline.scale}
            yield _Combination(term.name, f"{term.columns[0]} vs {baseline.columns[0]}", weights)


def _intercept(model: AdditiveModel, baselines: Mapping[str, Linear | None]) -> _Combination:
    """The fit where every number is 0 and every category is at its first level."""
    weights = {0: 1.0}
    for term in model.design.terms:
        at = float(baselines.get(term.name) is term)
        weight = (at - term.centres[0]) / term.scale if isinstance(term, Linear) else 1.0
        weights[model.design.slices[term.name].start + _first_level(term)] = weight
    return _Combination(INTERCEPT, INTERCEPT, weights)


def _levels(term: Groups, first: int) -> Iterator[_Combination]:
    group, *by = term.columns
    baseline = _first_level(term)
    for level in level_order(term.levels):
        name = term.levels[level]
        if term.slope:
            weights = {first + level: 1 / term.slope.scale}
            yield _Combination(term.name, f"{':'.join(by)} in {group} {name}", weights, term.slope.scale)
        elif level != baseline:
            weights = {first + level: 1.0, first + baseline: -1.0}
            yield _Combination(term.name, f"{group} {name} vs {term.levels[baseline]}", weights)


def _first_level(term: object) -> int:
    return level_order(term.levels)[0] if isinstance(term, Groups) else 0


def level_order(levels: Sequence[str]) -> list[int]:
    """Positions of labels in reading order, in which 2 comes before 10."""
    keys = [(0, int(level), "") if level.isdecimal() else (1, 0, level) for level in levels]
    return sorted(range(len(levels)), key=keys.__getitem__)
