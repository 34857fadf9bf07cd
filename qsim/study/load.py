"""Read a study file, and refuse before any work whatever could not run."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from qsim.errors import InputError
from qsim.study.axes import axis_type, axis_values
from qsim.study.columns import check_axis_names, read_metrics
from qsim.study.identity import Definer
from qsim.study.methods import MethodReader, read_reference
from qsim.study.named import read_definitions
from qsim.study.plan import MethodEntry, Study
from qsim.study.scenarios import ScenarioReader
from qsim.study.schema import MOST_REPLICATIONS, StudySpec
from qsim.study.selection import Only
from qsim.study.trial import check_formulas
from qsim.syntax.document import Document, read_document


def load_study(
    source: str | os.PathLike[str] | Mapping[str, Any],
    replications: int | None = None,
    only: Only | None = None,
    *,
    folder: str | os.PathLike[str] | None = None,
    text: str | None = None,
    check: bool = True,
) -> Study:
    """Read a YAML file or a mapping with the same keys.

    Paths start at `folder`, by default the file's own. `text` stands in for the file's content. A worker
    that rebuilds a study passes `check=False`, and then builds only the scenarios that it meets.
    """
    document = Document(_plain(source)) if isinstance(source, Mapping) else read_document(Path(source), text)
    spec = document.validate(StudySpec)
    if replications is not None and not 1 <= replications <= MOST_REPLICATIONS:
        raise InputError(f"--replications must be from 1 to {MOST_REPLICATIONS:,}, not {replications}")
    home = Path(folder).absolute() if folder else document.folder
    name = spec.name or (document.path.stem if document.path else "study")
    count = replications or spec.replications

    optional, custom, digests = read_metrics(document, spec, home)
    functions = read_definitions(document, "functions")
    scenarios = ScenarioReader(document, spec, functions, home, Definer(spec, digests))
    methods = MethodReader(document, spec, home, [scenario.name for scenario in scenarios.read()])
    methods.read()
    check_axis_names(scenarios.axes, methods.axes, digests)
    if check:
        check_formulas(document, scenarios.points, methods.entries)

    variants = [variant for entry in methods.entries for variant in entry.variants]
    scenario_axes = _types(["n", *scenarios.axes], [scenario.values for scenario in scenarios.points])
    method_axes = _types(methods.axes, [variant.values for variant in variants])
    entries = tuple(_with_axes(entry, method_axes) for entry in methods.entries)
    return Study(
        name=name,
        seed=spec.seed,
        replications=range(1, count + 1),
        taus=tuple(spec.tau),
        all_taus=tuple(spec.tau),
        scenarios=tuple(
            replace(each, axes=axis_values(each.values, scenario_axes)) for each in scenarios.points
        ),
        methods=entries,
        axes=scenario_axes | method_axes,
        scenario_axes=tuple(scenario_axes),
        method_axes=tuple(method_axes),
        reference=read_reference(document, spec.reference, entries),
        optional_metrics=optional,
        custom_metrics=custom,
        slurm=spec.slurm or {},
        config={**document.data, "name": name, "replications": count},
        folder=home,
        document=document,
    ).select(only)


def _plain(config: Mapping[str, Any]) -> dict[str, Any]:
    """A copy in JSON's types, which is what a worker will get."""

    def convert(value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic):
            return value.tolist()
        if isinstance(value, Mapping):
            return dict(value)
        if isinstance(value, range):
            return list(value)
        if isinstance(value, os.PathLike):
            return str(value)
        raise TypeError(f"it holds a {type(value).__name__}; name a function as 'file.py:function'")

    try:
        return json.loads(json.dumps(config, default=convert, allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"config: only numbers, text, lists and mappings can be stored: {error}") from None


def _types(names: Iterable[str], points: Sequence[Mapping[str, Any]]) -> dict[str, type]:
    return {name: axis_type(point.get(name) for point in points) for name in names}


def _with_axes(entry: MethodEntry, types: Mapping[str, type]) -> MethodEntry:
    variants = (replace(variant, axes=axis_values(variant.values, types)) for variant in entry.variants)
    return replace(entry, variants=tuple(variants))
