"""The `scenarios` of a study file, expanded into the points of their grids."""

import functools
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from qsim.errors import unknown
from qsim.fitters.plugins.loader import load
from qsim.records.seed import Seed, fingerprint
from qsim.simulate.scope import Definition
from qsim.simulate.source import Sizes
from qsim.study.axes import MOST_GRID_POINTS, grid_points, listed_keys, tidy
from qsim.study.equations import signature
from qsim.study.plan import Scenario, formula_text
from qsim.study.schema import (
    KINDS,
    EquationsSpec,
    GeneratorSpec,
    ScenarioSpec,
    SimulatedSpec,
    StudySpec,
    kind_of,
)
from qsim.study.sources import Draft, World, build_world, file_digest
from qsim.syntax.document import Document, Keys
from qsim.syntax.formula import Formula, parse_formula

MOST_VALUES = 200_000_000  # rows times columns of one data set

# The keys whose lists are grid axes, besides parameters and those of the map.
AXIS_KEYS = (
    *("n", "n_test", "formula", "correlation", "location", "scale", "error", "round"),
    *("error_correlation", "levels", "mean", "precision", "generator", "data", "resampling"),
)
_MAP_AXES = {"regions": "regions", "file": "map"}  # with the names of their columns
_EXPRESSIONS = (
    *("covariates", "correlation", "functions", "location", "scale", "error", "responses"),
    *("error_correlation", "mean", "precision", "informative", "resampling"),
)
# These change what is fitted or scored, or hold code or a file that may be mended, but not the seed.
_UNSEEDED = ("formula", "n_test", "informative", "metrics", "truth", "data", "generator", "contents")


@dataclass(eq=False)
class ScenarioReader:
    document: Document
    study: StudySpec
    functions: Mapping[str, Definition]
    folder: Path
    metrics: Mapping[str, str]  # a digest of each extra metric
    points: dict[Scenario, Document] = field(default_factory=dict)
    axes: dict[str, tuple[Document, Keys]] = field(default_factory=dict)  # with the place of each
    _worlds: dict[str, Callable[[], World]] = field(default_factory=dict)
    _formulas: dict[str, Formula] = field(default_factory=dict)
    _digests: dict[Path, str] = field(default_factory=dict)

    def read(self) -> list[Scenario]:
        seen: set[str] = set()
        for position in range(len(self.study.scenarios)):
            section = self.document.part("scenarios", position)
            taken = {scenario.name for scenario in self.points}
            for point in self._grid(section):
                scenario = self._scenario(point)
                if scenario.name in taken:
                    raise section.error(("name",), f"two scenarios are called '{scenario.name}'")
                if scenario.fingerprint in seen:
                    raise section.error((), "two of the listed values give the same scenario")
                seen.add(scenario.fingerprint)
                self.points[scenario] = point
        return list(self.points)

    def _grid(self, section: Document) -> Iterator[Document]:
        _check_kind(section)
        candidates = _axis_candidates(section)
        axes = listed_keys(section, candidates)
        for keys in axes:
            self.axes.setdefault(candidates[keys], (section, keys))
        return grid_points(section, axes, MOST_GRID_POINTS - len(self.points))

    def _scenario(self, point: Document) -> Scenario:
        spec = point.validate(kind_of(point.data))
        draft = Draft(point, spec, self._formula(point, spec), self.functions, self.folder)
        definition = self._definition(draft)
        world = self._world(draft, definition)
        if isinstance(spec, SimulatedSpec):
            sizes = Sizes(spec.n, spec.n_test)
            if sum(sizes) * len(draft.formula.columns) > MOST_VALUES:
                raise point.error(("n",), f"a data set may hold {MOST_VALUES:,} values; this one is larger")
        else:
            sizes = Sizes(world().source.typical().rows, 0)
        values = _values(spec) | {"n": sizes.train, "formula": draft.formula.text}
        stream = Seed.of({key: value for key, value in definition.items() if key not in _UNSEEDED})
        levels, files = getattr(spec, "levels", {}), tuple(draft.files().values())
        return Scenario(spec.name, values, definition, draft.formula, sizes, levels, stream, files, world)

    def _formula(self, point: Document, spec: ScenarioSpec) -> Formula:
        text = spec.formula or self.study.formula
        if not text:
            raise point.error((), "the key 'formula' is missing, here and at the top of the study")
        if text not in self._formulas:
            with formula_place(self.document, point).at("formula"):
                self._formulas[text] = parse_formula(text)
        return self._formulas[text]

    def _definition(self, draft: Draft) -> dict[str, Any]:
        """Spelt alike however the config is laid out, and without defaults or paths."""
        spec = draft.spec
        definition = spec.model_dump(mode="json", exclude_defaults=True)
        if isinstance(spec, EquationsSpec):
            definition["functions"] = _used(self.study.functions, definition) | spec.functions
            definition["parameters"] = tidy(spec.parameters)
        definition |= {key: tidy(definition[key]) for key in _EXPRESSIONS if key in definition}
        if "correlation" in definition:  # fingerprints sort keys, and here their order has a meaning
            sets = definition["correlation"]
            definition["order"] = list(sets if isinstance(sets, dict) else definition.get("covariates", ()))
        contents = {str(keys[0]): self._digest(path) for keys, path in draft.files().items()}
        if isinstance(spec, GeneratorSpec):
            for key in {"generator", "truth"} & definition.keys():
                with draft.point.at(key):
                    contents[key] = load(definition[key], self.folder).digest
        definition.pop("data", None)
        if spec.map and spec.map.file:
            definition["map"]["file"] = spec.map.file.partition("#")[2]
        extras = {"contents": contents, "metrics": dict(self.metrics)}
        definition |= {"seed": self.study.seed, "formula": formula_text(draft.formula), **extras}
        return {key: value for key, value in definition.items() if value != {} or key == "informative"}

    def _digest(self, path: Path) -> str:
        if path not in self._digests:
            self._digests[path] = file_digest(path)
        return self._digests[path]

    def _world(self, draft: Draft, definition: Mapping[str, Any]) -> Callable[[], World]:
        """Points that differ in their sizes alone share one truth, unless an equation uses n."""
        shared = {key: value for key, value in definition.items() if key not in ("n", "n_test")}
        sized = isinstance(draft.spec, GeneratorSpec) or "n" in _words(shared)
        key = fingerprint(definition if sized else shared)
        return self._worlds.setdefault(key, functools.cache(functools.partial(build_world, draft)))


def formula_place(document: Document, point: Document) -> Document:
    """The section whose `formula` a scenario uses."""
    return point if point.data.get("formula") else document


def _check_kind(section: Document) -> None:
    """Refuse a key that no scenario has, or that belongs to another kind."""
    kind = kind_of(section.data)
    for key in section.data:
        homes = [description for other, description in KINDS.items() if key in other.model_fields]
        if not homes and key in StudySpec.model_fields:
            raise section.error((key,), f"'{key}' belongs at the top of the study, without indentation")
        if not homes:
            raise section.error(
                (key,), unknown("key", key, [name for each in KINDS for name in each.model_fields])
            )
        if key not in kind.model_fields and section.data.get("family", "beta") in ("beta", "location-scale"):
            raise section.error((key,), f"'{key}' belongs to {homes[0]}, and this is {KINDS[kind]}")
    if section.data.get("family", "beta") not in ("beta", "location-scale"):
        raise section.error(
            ("family",), unknown("family", section.data["family"], ["location-scale", "beta"])
        )


def _axis_candidates(section: Document) -> dict[Keys, str]:
    """The keys that may hold a grid axis, with the name of its column."""
    data = section.data
    candidates: dict[Keys, str] = {}
    for key, value in data.items():
        if key in AXIS_KEYS:
            candidates[key,] = key
        elif key == "map" and isinstance(value, dict):
            candidates |= {(key, name): _MAP_AXES[name] for name in value if name in _MAP_AXES}
        elif key == "parameters" and isinstance(value, dict):
            candidates |= {(key, name): name for name in value}
            for name in value.keys() & {*AXIS_KEYS, *_MAP_AXES.values()}:
                raise section.error(
                    (key, name), f"'{name}' is a key of a scenario; give the parameter another name"
                )
    return candidates


def _values(spec: ScenarioSpec) -> dict[str, Any]:
    values = {key: getattr(spec, key) for key in AXIS_KEYS if key in type(spec).model_fields}
    values["levels"] = values.get("levels") or None
    if spec.map:
        values |= {column: getattr(spec.map, key) for key, column in _MAP_AXES.items()}
    return values | getattr(spec, "parameters", {})


def _words(value: Any) -> set[str]:
    """Every name that the texts in a value could use."""
    if isinstance(value, Mapping | list):
        return set().union(*map(_words, value.values() if isinstance(value, Mapping) else value))
    return set(re.findall(r"\w+", unicodedata.normalize("NFKC", value))) if isinstance(value, str) else set()


def _used(functions: Mapping[str, Any], definition: Mapping[str, Any]) -> dict[str, Any]:
    """The study's functions that a scenario reaches, so that editing another leaves its results valid."""
    by_name = {signature(text)[0]: text for text in functions}
    used: dict[str, Any] = {}
    pending = _words([definition.get(key) for key in (*_EXPRESSIONS, "parameters")])
    while pending:
        text = by_name.pop(pending.pop(), None)
        if text is not None:
            used[text] = functions[text]
            pending |= _words(functions[text])
    return used
