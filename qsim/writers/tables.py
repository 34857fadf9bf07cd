"""Tables of data as CSV or Parquet. In CSV, a user's text stays text."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qsim.writers.files import replacing

if TYPE_CHECKING:
    import pandas as pd

# A negative whole number is a common group code, and must read back as the same label.
_FORMULA = re.compile(r"(?!-[0-9]+\Z)\s*[=+@-]")


def spreadsheet_cell(cell: Any) -> Any:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def write_table(table: "pd.DataFrame", file: Path) -> None:
    """Write Parquet if the name ends so, and otherwise CSV."""
    with replacing(file) as draft:
        if file.suffix.lower() == ".parquet":
            table.to_parquet(draft, index=False)
        else:
            _as_text(table).to_csv(draft, index=False, lineterminator="\n")


def _as_text(table: "pd.DataFrame") -> "pd.DataFrame":
    safe = table.copy(deep=False)
    for name in table.select_dtypes(exclude="number"):
        safe[name] = table[name].map(spreadsheet_cell)
    return safe.rename(columns=spreadsheet_cell)
