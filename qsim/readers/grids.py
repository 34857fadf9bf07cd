"""Delimited text and spreadsheets: grids of cells in which the table has to be found.

The wanted columns do the finding. The header is the row that names them, and the separator is the one
under which some row does, so neither is guessed from the look of the file.
"""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from qsim.errors import InputError, listing, unknown
from qsim.readers.table import ReadOptions, Table, locate_columns
from qsim.readers.text import fold, read_text

MOST_TITLE_ROWS = 200
BATCH_ROWS = 200
SEPARATORS = ("\t", ";", ",", "|", " ")  # a title can hold the names as words, so spaces come last

_FRACTION = re.compile(r"[+-]?\d*[.,]\d+([eE][+-]?\d+)?")

Row = tuple[int, list[str]]  # a line number and its cells


class _Header(NamedTuple):
    """A row that may be the header. The best one is the greatest."""

    names_found: int
    fits_next_row: bool
    cells: int
    position: int


def read_delimited(path: Path, wanted: Sequence[str], options: ReadOptions) -> Table:
    remedy = "save it as UTF-8, or give its encoding, such as --encoding cp1252 or --encoding utf-16"
    lines = read_text(path, options.encoding, remedy).split("\n")
    top = list(islice(filter(str.strip, lines), MOST_TITLE_ROWS))
    headers = {mark: _find_header(_split(path, top, mark, strict=False), wanted) for mark in SEPARATORS}
    separator = max(SEPARATORS, key=lambda mark: _merit(headers[mark], mark))
    rows = islice(_split(path, lines, separator), headers[separator].position, None)
    return _tabulate(str(path), rows, wanted, separator)


def _merit(header: _Header, separator: str) -> tuple[int, bool]:
    # Where no name is found, the likeliest header still lets the message offer the right names.
    return header.names_found, not header.names_found and header.cells > 1 and header.fits_next_row


def _split(path: Path, lines: Iterable[str], separator: str, strict: bool = True) -> Iterator[Row]:
    """The rows that are not empty. Unless `strict`, a quote that is never closed swallows the rest."""
    if separator == " ":
        lines = (" ".join(line.split()) for line in lines)
    ended = (line.rstrip(" ") + "\n" for line in lines)
    reader = csv.reader(ended, delimiter=separator, skipinitialspace=True, strict=strict)
    start = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise InputError(f"{path}, line {start}: a quotation mark is out of place ({error})") from None


def _find_header(rows: Iterable[Row], wanted: Sequence[str]) -> _Header:
    names = {fold(name) for name in wanted}
    top = [cells for _, cells in islice(rows, MOST_TITLE_ROWS)]
    found = [len(names.intersection(map(fold, cells))) for cells in top]
    best = _Header(0, False, 0, 0)
    for index, cells in enumerate(top):
        last = index + 1 == len(top)
        fits = not last and abs(len(top[index + 1]) - len(cells)) <= 1 and found[index + 1] < len(names)
        header = _Header(found[index], fits, sum(map(bool, cells)), index)
        if index == 0 or header[:2] > best[:2]:
            best = header
    return best


def _tabulate(source: str, rows: Iterator[Row], wanted: Sequence[str], separator: str | None = None) -> Table:
    """The table whose header is the first of `rows`."""
    _, header = next(rows, (0, []))
    if not header:
        raise InputError(f"{source} is empty")
    only_numbers = all(_FRACTION.fullmatch(cell) or cell.lstrip("-").isdigit() for cell in header)
    if only_numbers and not set(wanted) <= set(header):
        raise InputError(f"{source} starts with numbers; add a header row that names {listing(wanted)}")
    positions = locate_columns(source, header, wanted)
    width = max(position for position, name in enumerate(header) if name.strip()) + 1
    body = _Body(source, width, len(header), list(positions.values()), separator)
    lines, columns = body.read(rows)
    if not lines:
        raise InputError(f"{source} has a header but no rows of data")
    return Table(source, dict(zip(positions, columns, strict=True)), len(lines), lines, separator)


class _Body(NamedTuple):
    """The rows below a header. R leaves the row names out of the header, so each row has one more cell."""

    source: str
    named: int  # the header's cells up to its last name
    width: int  # all its cells
    positions: list[int]
    separator: str | None

    def read(self, rows: Iterator[Row]) -> tuple[list[int], list[list[str]]]:
        """Each row's line, and the wanted columns."""
        batch = list(islice(rows, BATCH_ROWS))
        shift = int(self.has_row_names([cells for _, cells in batch]))
        fewest, most = self.named + shift, self.width + shift
        lines: list[int] = []
        # Each batch of a column is kept as one string. Cells that stay where they were parsed lie
        # scattered in memory, and every later pass over a column would be several times slower.
        pieces: dict[int, list[str]] = {position + shift: [] for position in self.positions}
        while batch:
            for line, cells in batch:
                if len(cells) != most and (len(cells) < fewest or any(map(str.strip, cells[most:]))):
                    raise self.ragged(line, cells, most)
            numbers, grid = zip(*batch, strict=True)
            lines += numbers
            for position, texts in pieces.items():
                texts.append("\0".join([cells[position].strip() for cells in grid]))
            batch = list(islice(rows, BATCH_ROWS))
        return lines, ["\0".join(texts).split("\0") for texts in pieces.values()]

    def has_row_names(self, top: list[list[str]]) -> bool:
        names = {cells[0] for cells in top}
        # Between commas, one more cell may be a decimal comma, unless the numbers are seen to have points.
        if self.separator == "," and not any(_FRACTION.fullmatch(cell) for cells in top for cell in cells):
            return False
        return (
            all(len(cells) == self.width + 1 for cells in top)
            and any(cells[-1].strip() for cells in top)
            and len(names) == len(top)
            and not any(map(_FRACTION.fullmatch, names))
        )

    def ragged(self, line: int, cells: list[str], expected: int) -> InputError:
        hint = (
            "a decimal comma, or a separator inside a value, needs quotation marks"
            if len(cells) > expected
            else "remove notes below the table, and write missing values as NA"
        )
        return InputError(
            f"{self.source}, line {line}: expected {expected} values, found {len(cells)}, "
            f"starting with '{cells[0][:30]}'; {hint}"
        )


def read_workbook(path: Path, wanted: Sequence[str], options: ReadOptions) -> Table:
    """The named sheet, or the only one that has the wanted columns."""
    sheets = _sheets(path, options.sheet)
    headers = {name: _find_header(rows, wanted) for name, rows in sheets.items()}
    most = max(header.names_found for header in headers.values())
    best = [name for name, header in headers.items() if header.names_found == most]
    if len(best) > 1 and most == len(wanted):
        raise InputError(
            f"{path}: the sheets {listing(best)} all have these columns; choose one with --sheet"
        )
    return _tabulate(f"{path}, sheet '{best[0]}'", iter(sheets[best[0]][headers[best[0]].position :]), wanted)


def _sheets(path: Path, chosen: str | None) -> dict[str, list[Row]]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            if chosen is not None and chosen not in book.sheet_names:
                raise InputError(f"{path}: {unknown('sheet', chosen, book.sheet_names)}")
            names = book.sheet_names if chosen is None else [chosen]
            sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in names}
    except CalamineError as error:
        raise InputError(f"{path} cannot be read as a workbook: {error}") from None
    return {
        name: list(_filled_rows(sheet.to_python(skip_empty_area=False))) for name, sheet in sheets.items()
    }


def _filled_rows(grid: Iterable[Iterable[object]]) -> Iterator[Row]:
    for line, values in enumerate(grid, start=1):
        cells = [_spell(value) for value in values]
        if any(cells):
            yield line, cells


def _spell(value: object) -> str:
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else repr(value)
    return str(value).replace("\0", "").strip()
