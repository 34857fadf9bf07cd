"""Flags that say how to read a table, for `fit`, `predict` and `check`."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

if TYPE_CHECKING:
    from qsim.readers import ReadOptions

Missing = Annotated[
    list[str] | None, Option(metavar="[COLUMN=]CODE", help="A further code for a missing value. Repeatable.")
]
Decimal = Annotated[
    str | None, Option(metavar=".|,", help="The decimal mark, where the file leaves it open.")
]
Encoding = Annotated[
    str | None, Option(metavar="NAME", help="Of a text file that is not UTF-8, such as cp1252.")
]
Sheet = Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook.")]
Rearrange = Annotated[
    bool | None,
    Option(help="Sort each row's quantiles, so that they never cross. On unless the fit has preset=paper."),
]


def read_options(missing: Missing, decimal: Decimal, encoding: Encoding, sheet: Sheet) -> "ReadOptions":
    from qsim.readers import ReadOptions

    return ReadOptions(missing=tuple(missing or ()), decimal=decimal, encoding=encoding, sheet=sheet)
