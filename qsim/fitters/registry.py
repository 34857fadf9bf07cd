"""Find a method by the name that a user wrote."""

from collections.abc import Mapping
from importlib.metadata import entry_points
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from qsim.errors import InputError, unknown
from qsim.fitters.built_in import BUILT_IN
from qsim.fitters.contract import Method
from qsim.fitters.plugins.command import COMMAND, command_method
from qsim.fitters.plugins.function import function_method
from qsim.fitters.plugins.loader import is_reference, load

ENTRY_POINTS = "qsim.methods"


def method_names() -> list[str]:
    """The built-in methods, and those that installed packages register."""
    return list(dict.fromkeys([*BUILT_IN, *sorted(entry_points(group=ENTRY_POINTS).names)]))


def find_method(name: str, folder: Path = Path(), values: Mapping[str, Any] | None = None) -> Method:
    """Paths start at `folder`. `values` are the method's options, where a command keeps its `run`."""
    if name in BUILT_IN:
        return resolve_name(BUILT_IN[name])
    if name == COMMAND:
        return command_method((values or {}).get("run"), folder)
    if is_reference(name):
        return function_method(name.rpartition(":")[2], load(name, folder))
    for point in entry_points(group=ENTRY_POINTS, name=name):
        return function_method(name, load(f"{point.module}:{point.attr}", folder))
    if name.endswith(".py"):
        raise InputError(f"method '{name}' names no function; write it like {name}:fit")
    raise InputError(unknown("method", name, [*method_names(), COMMAND]))
