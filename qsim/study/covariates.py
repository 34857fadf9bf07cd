"""The covariates of a scenario that spells out its data, turned into a population."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from qsim.errors import InputError, listing, unknown
from qsim.records.dataset import RegionMap
from qsim.records.seed import Seed
from qsim.simulate.functions import BUILT_IN, evaluate
from qsim.simulate.law_syntax import (
    LAW_NAMES,
    correlation_root,
    names_law,
    read_correlation,
    read_law,
)
from qsim.simulate.scope import POPULATION_FUNCTIONS, Scope
from qsim.study.named import check_name
from qsim.study.schema import EquationsSpec
from qsim.syntax.document import Document
from qsim.syntax.expression import Node, parse_expression
from qsim.syntax.formula import MOST_EFFECTS, expand_range

_TRIAL_ROWS = 2_000


def _names(text: str) -> list[str]:
    return [name for part in re.split("[,+]", text) for name in expand_range(part.strip())]


def fill_population(
    point: Document, spec: EquationsSpec, scope: Scope, maps: Mapping[str, RegionMap]
) -> None:
    population = scope.population
    for column, region_map in maps.items():
        assert spec.map
        with point.at("map"):
            for name in (column, *spec.map.coordinates):
                _check_new(name, scope, "; name them with 'column' and 'coordinates'")
            population.add_map(column, region_map, spec.map.coordinates)
    derived = list(_add_drawn(point, spec, scope))
    _correlate(point, spec, scope)
    for text, node in derived:
        with point.at("covariates", text):
            for name in _names(text):
                _check_new(name, scope)
                population.add(name, _derived(node, scope))
                check_values(scope, population.derived[name], name)


def _check_new(name: str, scope: Scope, remedy: str = "") -> None:
    if check_name(name) in scope.population.variables or name in scope.definitions:
        raise InputError(
            f"'{name}' is already a covariate, a map's coordinate, a function or a parameter{remedy}"
        )
    if len(scope.population.variables) >= MOST_EFFECTS:
        raise InputError(f"there are more covariates than the limit of {MOST_EFFECTS:,}")


def _add_drawn(point: Document, spec: EquationsSpec, scope: Scope) -> Iterator[tuple[str, Node]]:
    """Add the covariates that have a law, and yield those that are functions of others."""
    for text, source in spec.covariates.items():
        with point.at("covariates", text):
            node = parse_expression(source)
            if not names_law(node, scope):
                yield text, node
                continue
            law = read_law(node, scope)
            for name in _names(text):
                _check_new(name, scope)
                scope.population.add(name, law)


def _derived(node: Node, scope: Scope) -> Node:
    known = {*BUILT_IN, *POPULATION_FUNCTIONS, "sum", *scope.definitions, *scope.population.variables}
    if node.kind in ("name", "call") and node.head not in known:
        raise InputError(unknown("law", node.head, LAW_NAMES))
    resolved = scope.resolve(node)
    if not resolved.names:
        raise InputError(
            "a covariate needs a law, such as uniform(0, 1), or an expression of other covariates"
        )
    return resolved


def _correlate(point: Document, spec: EquationsSpec, scope: Scope) -> None:
    """One correlation for all covariates, or one for each set of them."""
    population = scope.population
    drawn = [name for name in population.laws if name not in population.maps]
    if spec.correlation is None:
        return
    sets = spec.correlation if isinstance(spec.correlation, dict) else {"": spec.correlation}
    order = {name: position for position, name in enumerate(sorted(drawn))}
    matrix = np.eye(len(order))
    for text, source in sets.items():
        with point.at("correlation", text):
            names = _names(text) if text else drawn
            for name in names:
                if name not in order:
                    raise InputError(unknown("covariate with a law", name, order))
            if len(set(names)) < max(len(names), 2) or not isinstance(source, str | int | float):
                raise InputError(
                    "write the correlation of two or more covariates like x1..x4: 0.5 or ar(0.5)"
                )
            rows = [order[name] for name in names]
            matrix[np.ix_(rows, rows)] = read_correlation(parse_expression(source), len(names), scope)
    tied = np.flatnonzero(np.count_nonzero(matrix, axis=0) > 1)
    with point.at("correlation"):
        population.root = correlation_root(matrix[np.ix_(tied, tied)])
    population.correlated = tuple(np.array(list(order))[tied].tolist())


def check_values(
    scope: Scope, node: Node, name: str, test: Callable[[Any], Any] = np.isfinite, wanted: str = "finite"
) -> None:
    """Try an expression on many rows now, rather than fail in the middle of a run."""
    population = scope.population
    values = population.draw(Seed.of("trial").generator(), _TRIAL_ROWS)
    result = np.broadcast_to(evaluate(node, values), _TRIAL_ROWS)
    for row in np.flatnonzero(~(np.isfinite(result) & test(result)))[:1]:
        where = listing(f"{column} = {values[column][row]:.3g}" for column in sorted(node.names))
        raise InputError(
            f"{name} must be {wanted}, but it is {result[row]:.3g}" + (where and f" where {where}")
        )
