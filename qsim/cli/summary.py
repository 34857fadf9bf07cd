"""`qsim summary`."""

from pathlib import Path
from typing import Annotated

import typer

from qsim.cli._options import names, pairs


def summary(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A study's results, finished or not.")],
    format: Annotated[str, typer.Option(help="table, csv, markdown or latex.")] = "table",
    table: Annotated[
        str, typer.Option(help="performance, paired, effects, variance, coefficients or failures.")
    ] = "performance",
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY,...", help="The keys to keep apart; the others are averaged over."),
    ] = None,
    metrics: Annotated[
        list[str] | None, typer.Option(metavar="NAME,...", help="The metrics to show.")
    ] = None,
    reference: Annotated[
        list[str] | None,
        typer.Option(metavar="LABEL|KEY=VALUE", help="The method to compare with; repeat to narrow it down."),
    ] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="Keep only these rows; may be repeated.")
    ] = None,
    target: Annotated[
        float | None, typer.Option(help="Show how many replications this Monte Carlo error would need.")
    ] = None,
) -> None:
    """Summarise a study, with Monte Carlo standard errors."""
    from qsim.report.outcomes import Outcomes
    from qsim.report.summary import summary_text

    method = pairs("--reference", (text if "=" in text else f"method={text}" for text in reference or ()))
    outcomes = Outcomes(directory, pairs("--only", only), method)
    text = summary_text(
        outcomes, table.lower(), format.lower(), names(by) or None, names(metrics) or None, target
    )
    typer.echo(text, nl=False)
