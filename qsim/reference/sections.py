"""The JSON Schema of each section of a config, from its model. In a study, some keys may be grid axes."""

from collections.abc import Iterable
from typing import Any

from pydantic import TypeAdapter

from qsim.study.schema import AXIS_KEYS, MAP_AXES, MapSpec, ScenarioSpec

Schema = dict[str, Any]

_NOTES = ("description", "default")


def section(model: type) -> Schema:
    """The keys of a model, with its parts written out in place."""
    schema = TypeAdapter(model).json_schema()
    return _plain(schema, schema.pop("$defs", {}))


def _plain(schema: Any, parts: Schema) -> Any:
    """Without titles and references, and in draft 7, which every editor reads."""
    if isinstance(schema, list):
        return [_plain(item, parts) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if "$ref" in schema:
        return _plain(parts[schema["$ref"].rpartition("/")[2]], parts)
    plain = {key: _plain(value, parts) for key, value in schema.items() if key != "title"}
    if "properties" in plain:
        plain.pop("description", None)  # a model's own docstring is for programmers
    if "prefixItems" in plain:  # a pair, whose two items are always of one kind
        plain["items"] = plain.pop("prefixItems")[0]
    if plain.get("default") in ({}, []):  # its entries may all be commented out
        return _or(plain, {"type": "null"})
    return plain


def _or(key: Schema, other: Schema) -> Schema:
    value = _value(key)
    return {name: key[name] for name in _NOTES if name in key} | {
        "anyOf": [*value.get("anyOf", [value]), other]
    }


def _value(key: Schema) -> Schema:
    return {name: rule for name, rule in key.items() if name not in _NOTES}


def with_grids(schema: Schema, axes: Iterable[str]) -> Schema:
    """Let these keys hold a list of their values."""
    keys = dict(schema["properties"])
    for name in keys.keys() & axes:
        grid = {"type": "array", "items": _value(keys[name]), "minItems": 1, "uniqueItems": True}
        keys[name] = _or(keys[name], grid)
    return schema | {"properties": keys}


def with_values(schema: Schema, **values: Schema) -> Schema:
    """Say more of what these keys hold than their model does, and keep their descriptions."""
    keys = schema["properties"]
    described = {name: {"description": keys[name]["description"]} | value for name, value in values.items()}
    return schema | {"properties": keys | described}


def nullable(value: Schema) -> Schema:
    return value | {"type": [value["type"], "null"]}


def scenario_section(kind: type[ScenarioSpec]) -> Schema:
    region_map = with_grids(section(MapSpec), MAP_AXES)
    return with_values(with_grids(section(kind), AXIS_KEYS), map=nullable(region_map))
