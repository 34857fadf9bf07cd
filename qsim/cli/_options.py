"""Parsing that several commands share."""

from collections.abc import Iterable

from qsim.errors import InputError


def pairs(flag: str, texts: Iterable[str] | None) -> list[tuple[str, str]]:
    """Split the values of a repeated flag, each written KEY=VALUE."""
    found = []
    for text in texts or ():
        key, equals, value = text.partition("=")
        if not (key.strip() and equals):
            raise InputError(f"{flag} takes KEY=VALUE, not '{text}'")
        found.append((key.strip(), value.strip()))
    return found


def names(texts: Iterable[str] | None) -> list[str]:
    """The names in a flag that is repeated, or given a comma-separated list."""
    return [name.strip().strip("`") for text in texts or () for name in text.split(",") if name.strip()]
