"""The registered methods and their options, as text."""

import json
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

from qsim.fitters.contract import Method

_INDENT = " " * 6


def describe(method: Method, width: int = 100) -> str:
    """The summary, then each option with its default and meaning, then what changes those defaults."""
    return "\n".join(_lines(method, width))


def _lines(method: Method, width: int) -> Iterator[str]:
    yield from textwrap.wrap(f"{method.name}: {method.summary}", width, subsequent_indent=_INDENT)
    for name, option in method.options.model_fields.items():
        default = (
            "(required)" if option.is_required() else spell(option.get_default(call_default_factory=True))
        )
        yield f"  {name}: {default}"
        yield from textwrap.wrap(
            option.description or "", width, initial_indent=_INDENT, subsequent_indent=_INDENT
        )
    for cause, values in changed_defaults(method).items():
        settings = ", ".join(f"{name}={spell(value)}" for name, value in values.items())
        yield from textwrap.wrap(f"  {cause} sets {settings}", width, subsequent_indent=_INDENT)


def changed_defaults(method: Method) -> dict[str, Mapping[str, Any]]:
    """What each preset changes, and what `qsim fit` does."""
    presets = {f"`preset: {name}`": values for name, values in method.options.presets.items()}
    changes = presets | {"`qsim fit`": method.analysis_defaults}
    return {cause: values for cause, values in changes.items() if values}


def spell(value: Any) -> str:
    """As it would be written in a config."""
    return value if isinstance(value, str) else json.dumps(value, default=str)
