"""Write predictions as CSV or Parquet."""

import tempfile
from pathlib import Path

import pandas as pd

from qsim.analysis.folder import OWN_FILES, holds_fit
from qsim.errors import InputError

_FORMULA_START = r"^(?=\s*[=+@-])"


def require_destination(out: Path, source: Path) -> None:
    if out.suffix.lower() not in (".csv", ".parquet") or out.is_dir():
        raise InputError(f"--out must be a file that ends in .csv or .parquet, not '{out}'")
    if out.exists() and source.exists() and out.samefile(source):
        raise InputError(f"--out would replace {source}, the table to predict; choose another name")
    if out.name in OWN_FILES and holds_fit(out.parent):
        raise InputError(f"--out would replace a part of the fit in {out.parent}; choose another name")


def write_predictions(table: pd.DataFrame, out: Path) -> None:
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".saving-", dir=out.parent) as folder:
        staged = Path(folder) / out.name
        if out.suffix.lower() == ".parquet":
            table.to_parquet(staged, index=False)
        else:
            _as_text(table).to_csv(staged, index=False)
        staged.replace(out)


def _as_text(table: pd.DataFrame) -> pd.DataFrame:
    """A spreadsheet would run a response's name if it began like a formula."""
    if "response" not in table:
        return table
    return table.assign(response=table["response"].str.replace(_FORMULA_START, "'", regex=True))
