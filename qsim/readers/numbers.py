"""Numbers as they are typed: with a decimal point or comma, and perhaps with marks between thousands."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_TRUTH = {"true": "1", "false": "0"}
_SPACES = " \u00a0\u202f'"
_THOUSANDS = {".": "," + _SPACES, ",": "." + _SPACES}


def _pattern(decimal: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}(?P<mark>[{_THOUSANDS[decimal]}])\d{{3}}(?:(?P=mark)\d{{3}})*"
    return re.compile(rf"[+-]?(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?")


_NUMBER = {decimal: _pattern(decimal) for decimal in ".,"}


def parse_number(cell: str, decimal: str) -> float | None:
    """The number that a cell spells with this decimal mark, if it spells one."""
    cell = _TRUTH.get(cell.lower(), cell).replace("\u2212", "-")
    found = _NUMBER[decimal].fullmatch(cell)
    if not found:
        return None
    return float(cell.replace(found["mark"] or " ", "").replace(decimal, "."))


def parse_plain(cells: pa.Array, decimal: str) -> np.ndarray | None:
    """The usual column, at speed: only finite numbers without marks between thousands, and nulls."""
    if decimal == ",":
        if pc.any(pc.match_substring(cells, ".")).as_py():
            return None
        cells = pc.replace_substring(cells, ",", ".")
    try:
        numbers = cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None
    return numbers if np.isfinite(numbers).sum() == len(cells) - cells.null_count else None


def proves(cells: list[str], decimal: str) -> bool:
    """Whether some cell is a number with this decimal mark, and none with the other."""
    other = "," if decimal == "." else "."
    text = "\n".join(cells)
    if decimal not in text and not re.search(rf"[{other}]\d{{3}}[{other}]", text):
        return False
    return any(
        parse_number(cell, decimal) is not None and parse_number(cell, other) is None for cell in cells
    )


def is_ambiguous(cell: str) -> bool:
    """Whether a cell, such as 1,234, is a different number under each decimal mark."""
    return bool(_EITHER.fullmatch(cell.replace("\u2212", "-")))
