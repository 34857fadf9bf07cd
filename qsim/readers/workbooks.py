"""The table in one sheet of a workbook."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from qsim.errors import InputError, listing, unknown
from qsim.readers.grids import Row, find_header, tabulate
from qsim.readers.table import ReadOptions, Table


def read_workbook(path: Path, wanted: Sequence[str], options: ReadOptions) -> Table:
    """The named sheet, or the only one that has the wanted columns."""
    sheets = _sheets(path, options.sheet)
    headers = {name: find_header(rows, wanted) for name, rows in sheets.items()}
    most = max(header.names_found for header in headers.values())
    best = [name for name, header in headers.items() if header.names_found == most]
    if len(best) > 1 and most == len(wanted):
        raise InputError(
            f"{path}: the sheets {listing(best)} all have these columns; choose one with --sheet"
        )
    return tabulate(f"{path}, sheet '{best[0]}'", iter(sheets[best[0]][headers[best[0]].position :]), wanted)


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
