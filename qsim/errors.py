"""Errors that users are meant to read. The command line prints them without a traceback."""

import difflib
from collections.abc import Iterable


class QsimError(Exception):
    """A fault whose message names the place and the cause."""


class InputError(QsimError, ValueError):
    """A config, formula, option or data file that cannot be used."""


def listing(names: Iterable[object], most: int = 8) -> str:
    """Join names for a message, cutting a long list short."""
    words = [str(name) for name in names]
    rest = f" and {len(words) - most} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest


def unknown(kind: str, name: object, valid: Iterable[str]) -> str:
    """Say that `name` is no known `kind`, and offer the nearest valid name."""
    by_folded = {choice.casefold(): choice for choice in valid}
    nearest = difflib.get_close_matches(str(name).casefold(), by_folded, n=1)
    if nearest:
        return f"unknown {kind} '{name}'; did you mean '{by_folded[nearest[0]]}'?"
    choices = f"; choose from {listing(by_folded.values(), most=20)}" if by_folded else ""
    return f"unknown {kind} '{name}'{choices}"
