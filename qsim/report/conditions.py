"""Values of keys as users give them, in `--only` and `--reference`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from qsim.errors import InputError, unknown
from qsim.report.labels import spell

Conditions = Mapping[str, Any] | Iterable[tuple[str, Any]]

_TRUTH_WORDS = {"true": "yes", "false": "no"}


def by_key(conditions: Conditions | None) -> dict[str, list[Any]]:
    grouped: dict[str, list[Any]] = {}
    for key, value in conditions.items() if isinstance(conditions, Mapping) else conditions or ():
        grouped.setdefault(key, []).extend(value if isinstance(value, list | tuple | range) else [value])
    return grouped


def matching(column: pd.Series, wanted: Sequence[Any], strict: bool = True) -> list[Any]:
    """The values of a key that the user means, who may have typed them as text."""
    present = column.dropna().unique().tolist()
    found = []
    for one in wanted:
        matches = [value for value in present if _is_same(value, one)]
        if strict and not matches:
            raise InputError(unknown(str(column.name), spell(one), map(spell, present)))
        found += matches
    return found


def _is_same(value: Any, wanted: Any) -> bool:
    if isinstance(value, str):
        return value == spell(wanted)
    text = spell(wanted).lower()
    try:
        return float(text) == value
    except ValueError:
        return spell(value) == _TRUTH_WORDS.get(text, text)
