"""`qsim check`: three diagnostics of a saved fit."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from qsim.cli._reading import Decimal, Encoding, Missing, Sheet, read_options


def check(
    directory: Annotated[Path, Argument(metavar="DIR", help="The folder of a fit.")],
    data: Annotated[
        Path | None,
        Option(metavar="TESTDATA", help="Rows that were not fitted. Otherwise it cross-validates."),
    ] = None,
    folds: Annotated[int, Option(help="Folds of the cross-validation.")] = 5,
    bins: Annotated[int, Option(help="Bins of each numeric covariate.")] = 3,
    resamples: Annotated[
        int, Option(help="Bootstrap refits, for a method without intervals; 0 for none.")
    ] = 100,
    figures: Annotated[bool, Option(help="Also write DIR/check/report.html and its figures.")] = True,
    missing: Missing = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
) -> None:
    """Check a saved fit for crossing, calibration and unstable tails."""
    from qsim.analysis import load
    from qsim.analysis.folder import CHECK_FOLDER
    from qsim.report.fit import write_check_report
    from qsim.report.fit.check_words import as_text

    reading = read_options(missing, decimal, encoding, sheet)
    result = load(directory)
    checked = result.check(data, folds=folds, bins=bins, resamples=resamples, reading=reading)
    echo(as_text(checked))
    folder = checked.save(directory / CHECK_FOLDER)
    echo(f"Wrote {write_check_report(result, checked, folder) if figures else folder}.")
