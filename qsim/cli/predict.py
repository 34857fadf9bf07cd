"""`qsim predict`: a saved fit's quantiles for new rows."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from qsim.cli._reading import Decimal, Encoding, Missing, Rearrange, Sheet, read_options


def predict(
    directory: Annotated[Path, Argument(metavar="DIR", help="The folder of a fit.")],
    data: Annotated[Path, Argument(metavar="NEWDATA", help="A table with the fit's covariates.")],
    out: Annotated[Path, Option(metavar="FILE", help="The .csv or .parquet file to write.")],
    rearrange: Rearrange = None,
    missing: Missing = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
) -> None:
    """Predict quantiles for new rows from a saved fit."""
    from qsim.analysis import load
    from qsim.analysis.export import require_destination
    from qsim.analysis.new_data import read_new_data
    from qsim.analysis.predictions import rearrangement_notes
    from qsim.writers.tables import write_table

    require_destination(out, data)
    result = load(directory)
    reading = read_options(missing, decimal, encoding, sheet)
    rows, notes = read_new_data(data, result.data, result.reading, file_options=reading)
    table = result.quantiles(rows, rearrange)
    write_table(table, out)
    for note in (*notes, *rearrangement_notes(table)):
        echo(note)
    echo(f"Wrote the quantiles of {rows.rows:,} rows to {out}.")
