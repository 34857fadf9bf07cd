"""The equations of a scenario that spells out its data, turned into its responses."""

from collections.abc import Callable
from typing import Any

import numpy as np

from qsim.errors import InputError, listing
from qsim.simulate.law_syntax import (
    correlation_root,
    read_continuous_law,
    read_correlation,
)
from qsim.simulate.responses import Beta, LocationScale, Response
from qsim.simulate.scope import Scope
from qsim.study.covariates import check_values
from qsim.study.schema import BetaSpec, EquationsSpec, LocationScaleSpec, ResponseSpec
from qsim.syntax.document import Document
from qsim.syntax.expression import Node, parse_expression
from qsim.syntax.yaml_reader import Keys


def read_responses(
    point: Document, spec: EquationsSpec, scope: Scope, names: tuple[str, ...]
) -> dict[str, Response]:
    if isinstance(spec, BetaSpec):
        if len(names) > 1:
            raise point.error(("family",), "a beta scenario has one response, and the formula has several")
        mean = _equation(
            point, ("mean",), spec.mean, scope, lambda mean: (mean >= 0) & (mean <= 1), "from 0 to 1"
        )
        precision = _equation(
            point, ("precision",), spec.precision, scope, lambda value: value > 0, "positive"
        )
        return {names[0]: Beta(mean, precision)}
    assert isinstance(spec, LocationScaleSpec)
    for key, given in (("responses", spec.responses), ("levels", spec.levels)):
        if given and set(given) != set(names):
            raise point.error((key,), f"{key} lists {listing(given)}, and the formula has {listing(names)}")
    return {name: _location_scale(point, spec, scope, name) for name in names}


def _location_scale(point: Document, spec: LocationScaleSpec, scope: Scope, name: str) -> LocationScale:
    own = spec.responses.get(name, ResponseSpec())
    location, scale = (
        _equation(point, (key,), getattr(spec, key), scope)
        if getattr(own, key) is None
        else _equation(point, ("responses", name, key), getattr(own, key), scope)
        for key in ("location", "scale")
    )
    with point.at("error"):
        level = {"tau": spec.levels[name]} if spec.levels else {}
        error = read_continuous_law(parse_expression(spec.error), scope, **level)
    if level:
        error = error.moved(-float(error.quantile(level["tau"])))
    return LocationScale(location, scale, error, spec.round)


def read_error_root(point: Document, spec: EquationsSpec, scope: Scope, responses: int) -> np.ndarray | None:
    if not isinstance(spec, LocationScaleSpec) or spec.error_correlation is None:
        return None
    with point.at("error_correlation"):
        if responses < 2:
            raise InputError("error_correlation needs several responses, as in y1 + y2 ~ x")
        return correlation_root(read_correlation(parse_expression(spec.error_correlation), responses, scope))


def _equation(
    point: Document,
    keys: Keys,
    source: Any,
    scope: Scope,
    test: Callable[[Any], Any] = np.isfinite,
    wanted: str = "finite",
) -> Node:
    with point.at(*keys):
        node = scope.resolve(parse_expression(source))
        check_values(scope, node, str(keys[-1]), test, wanted)
    return node
