"""Counts, times, sizes and columns, as people read them."""

from collections.abc import Sequence

from rich.cells import cell_len


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("min", 60), ("h", 3600)):
        if (value := seconds / size) < 100:
            return f"{_rounded(value)} {unit}"
    return f"{seconds / 86400:,.1f} days"


def file_size(size: float) -> str:
    """Of a number of bytes."""
    unit, scale = ("GB", 1e9) if size >= 1e9 else ("MB", 1e6) if size >= 1e6 else ("kB", 1e3)
    return f"{_rounded(size / scale)} {unit}"


def _rounded(value: float) -> str:
    return f"{value:.1f}" if value < 10 else f"{value:,.0f}"


def padded(rows: Sequence[Sequence[str]], to_right: Sequence[bool]) -> list[list[str]]:
    """Fill each cell up to the width that its column takes on a screen."""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def pad(text: str, width: int, right: bool) -> str:
        space = " " * (width - cell_len(text))
        return space + text if right else text + space

    return [list(map(pad, row, widths, to_right)) for row in rows]


def aligned(rows: Sequence[Sequence[str]], to_right: Sequence[bool]) -> list[str]:
    """The lines of a plain table."""
    return ["  ".join(row).rstrip() for row in padded(rows, to_right)]
