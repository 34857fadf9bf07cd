"""`qsim simulate`."""

from pathlib import Path
from typing import Annotated

import typer

from qsim.cli._options import pairs
from qsim.cli._running import Config


def simulate(
    config: Config,
    out: Annotated[Path, typer.Option(help="A .csv or .parquet file.")],
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUE", help="Choose the scenario, its grid values, the replication or tau."
        ),
    ] = None,
    test: Annotated[bool, typer.Option("--test", help="Write the test rows, not the training rows.")] = False,
) -> None:
    """Write one replication's data, with its true quantiles."""
    from qsim.study import load_study
    from qsim.study.export import write_replication

    written = write_replication(load_study(config, only=pairs("--only", only)), out, test)
    typer.echo(f"Wrote {', '.join(map(str, written))}")
