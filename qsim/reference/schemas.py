"""JSON Schemas of whole configs, with which an editor completes keys and marks mistakes.

They know keys, types and ranges. Formulas, expressions and files are for `qsim plan` to check.
"""

import json
from collections.abc import Callable

from qsim.analysis.config import FitConfig, MethodEntry
from qsim.errors import InputError, unknown
from qsim.fitters.built_in import BUILT_IN
from qsim.fitters.plugins.command import COMMAND, CommandOptions
from qsim.fitters.registry import find_method, method_names
from qsim.metrics.columns import OPTIONAL_METRICS, metric_columns
from qsim.reference.sections import Schema, nullable, scenario_section, section, with_grids, with_values
from qsim.runner.slurm.settings import Settings
from qsim.study.schema import (
    BetaSpec,
    GeneratorSpec,
    LocationScaleSpec,
    MethodSpec,
    ResamplingSpec,
    ScenarioSpec,
    StudySpec,
)
from qsim.syntax.sections import one_or_list

_DRAFT = "http://json-schema.org/draft-07/schema#"
_PLUGIN = {"type": "string", "pattern": "^.+:[^:]+$"}


def file_name(kind: str) -> str:
    return f"qsim-{kind}.schema.json"


def schema_text(kind: str) -> str:
    if kind not in SCHEMAS:
        raise InputError(unknown("kind of config", kind, SCHEMAS))
    return json.dumps({"$schema": _DRAFT, "title": f"qsim {kind}", **SCHEMAS[kind]()}, indent=1) + "\n"


def _study() -> Schema:
    options = {name: with_grids(keys, keys["properties"]) for name, keys in _options().items()}
    for name in BUILT_IN:
        if find_method(name).joint:
            del options[name]["properties"]["levels"]  # a key of the scenario
    metric = {"anyOf": [{"enum": list(metric_columns(OPTIONAL_METRICS)["fits"])}, _PLUGIN]}
    return with_values(
        section(StudySpec),
        scenarios={"type": "array", "minItems": 1, "items": _scenario()},
        methods={"type": "array", "minItems": 1, "items": _method_entry(section(MethodSpec), options)},
        metrics={"anyOf": [one_or_list(metric), {"type": "null"}]},
        slurm=nullable(section(Settings)),
    )


def _scenario() -> Schema:
    """The kind is chosen as by `kind_of`."""
    schema = scenario_section(LocationScaleSpec)
    marks: dict[type[ScenarioSpec], Schema] = {
        BetaSpec: _has("family", "beta"),
        GeneratorSpec: {"required": ["generator"]},
        ResamplingSpec: {"required": ["data"]},
    }
    for kind, mark in marks.items():
        schema = {"if": mark, "then": scenario_section(kind), "else": schema}
    return {"type": "object", **schema}


def _analysis() -> Schema:
    """Any option may also be given under `options` or by a flag, so none is required."""
    options: dict[str, Schema] = {name: keys | {"required": []} for name, keys in _options().items()}
    entries = {"type": "array", "items": _method_entry(section(MethodEntry), options)}
    schema = with_values(section(FitConfig), method=_method_name(), methods=nullable(entries))
    checks = [
        {"if": _has("method", name), "then": {"properties": {"options": nullable(keys)}}}
        for name, keys in options.items()
    ]
    return schema | {"allOf": checks}


def _options() -> dict[str, Schema]:
    """Those of each method that is known without loading a plug-in."""
    models = {name: find_method(name).options for name in BUILT_IN} | {COMMAND: CommandOptions}
    return {name: section(model) for name, model in models.items()}


def _method_name() -> Schema:
    return {"anyOf": [{"enum": [*method_names(), COMMAND]}, _PLUGIN]}


def _method_entry(common: Schema, options: dict[str, Schema]) -> Schema:
    """A bare name, or the keys that all methods have beside the options of the one that is named."""
    allowed = dict.fromkeys(common["properties"], True)
    checks = [
        {"if": _has("name", name), "then": keys | {"properties": allowed | keys["properties"]}}
        for name, keys in options.items()
    ]
    entry = with_values(common, name=_method_name()) | {"allOf": checks}
    return {"if": {"type": "string"}, "then": _method_name(), "else": entry}


def _has(key: str, value: str) -> Schema:
    return {"required": [key], "properties": {key: {"const": value}}}


SCHEMAS: dict[str, Callable[[], Schema]] = {"study": _study, "analysis": _analysis}
