"""Find a method by the name that a user wrote."""

from collections.abc import Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from qsim.errors import InputError, unknown
from qsim.fitters.built_in import BUILT_IN
from qsim.fitters.contract import Method


def method_names() -> list[str]:
    return list(BUILT_IN)


def find_method(name: str, folder: Path = Path(), values: Mapping[str, Any] | None = None) -> Method:
    if name not in BUILT_IN:
        raise InputError(unknown("method", name, method_names()))
    return resolve_name(BUILT_IN[name])
