"""`qsim fit`: one analysis of a table."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from qsim.cli._options import names, pairs
from qsim.cli._reading import Decimal, Encoding, Missing, Rearrange, Sheet
from qsim.errors import QsimError

Columns = list[str] | None


def fit(
    file: Annotated[
        Path, Argument(metavar="DATA", help="Delimited text, Parquet, Excel or Stata; or a YAML config.")
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The folder to save the fit in.")],
    formula: Annotated[str | None, Option(help='Such as "y ~ s(age) + sex + mrf(region)".')] = None,
    method: Annotated[str | None, Option(help="One of `qsim methods`.  [default: nbpss]")] = None,
    tau: Annotated[
        list[str] | None, Option(metavar="0.1,0.5", help="Quantile levels.  [default: 0.5]")
    ] = None,
    maps: Annotated[
        list[str] | None, Option("--map", metavar="COLUMN=FILE", help="A .gra, .bnd, .shp or .geojson map.")
    ] = None,
    options: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="An option of the method. Repeatable.")
    ] = None,
    seed: Annotated[int | None, Option(help="Of all random draws.  [default: 1]")] = None,
    rearrange: Rearrange = None,
    categorical: Annotated[Columns, Option(metavar="COLUMNS", help="Columns that hold categories.")] = None,
    numeric: Annotated[Columns, Option(metavar="COLUMNS", help="Labelled columns to use as numbers.")] = None,
    missing: Missing = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    data: Annotated[
        Path | None, Option(metavar="FILE", help="A table to use in place of the config's.")
    ] = None,
) -> None:
    """Fit a model to your own data.

    Prints selection, linear effects and convergence for each tau. Flags win over a config's keys.
    """
    from qsim.analysis.config import plan_analysis
    from qsim.analysis.fitting import run_analysis
    from qsim.report.fit.words import as_text
    from qsim.syntax.yaml_reader import parse_value

    flags = {
        "data": data,
        "formula": formula,
        "method": method,
        "tau": ",".join(tau) if tau else None,
        "maps": dict(pairs("--map", maps)),
        "options": {key: parse_value(text) for key, text in pairs("--set", options)},
        "seed": seed,
        "rearrange": rearrange,
        "categorical": names(categorical),
        "numeric": names(numeric),
        "missing": missing,
        "decimal": decimal,
        "encoding": encoding,
        "sheet": sheet,
    }
    failed = 0
    for folder, result in run_analysis(plan_analysis(file, flags, out)):
        echo(f"{as_text(result)}\nSaved in {folder}.")
        failed += len(result.failures)
    if failed:
        raise QsimError(f"{failed} of the fits failed, as noted above; the others are saved")
