"""Where predictions may be written."""

from pathlib import Path

from qsim.analysis.folder import OWN_FILES, holds_fit
from qsim.errors import InputError


def require_destination(out: Path, source: Path) -> None:
    if out.suffix.lower() not in (".csv", ".parquet") or out.is_dir():
        raise InputError(f"--out must be a file that ends in .csv or .parquet, not '{out}'")
    if out.exists() and source.exists() and out.samefile(source):
        raise InputError(f"--out would replace {source}, the table to predict; choose another name")
    if out.name in OWN_FILES and holds_fit(out.parent):
        raise InputError(f"--out would replace a part of the fit in {out.parent}; choose another name")
