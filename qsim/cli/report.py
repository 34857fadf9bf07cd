"""`qsim report`."""

from pathlib import Path
from typing import Annotated

import typer

from qsim.cli._options import pairs


def report(
    directories: Annotated[
        list[Path],
        typer.Argument(metavar="DIR...", help="A study, a fit, or several fits to set side by side."),
    ],
    out: Annotated[Path | None, typer.Option(help="Where to write. [default: the first DIR]")] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="Show only these rows of a study.")
    ] = None,
) -> None:
    """Write report.html, and its figures as PDF and PNG."""
    from qsim.report.writing import write_report

    typer.echo(write_report(*directories, out=out, only=pairs("--only", only)))
