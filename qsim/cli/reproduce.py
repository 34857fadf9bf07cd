"""`qsim reproduce`."""

from pathlib import Path
from typing import Annotated

import typer

from qsim.errors import QsimError


def reproduce(
    replications: Annotated[int | None, typer.Option(min=1, help="Of each scenario. [default: 100]")] = None,
    jobs: Annotated[int | None, typer.Option(min=1, help="Worker processes. [default: all cores]")] = None,
    out: Annotated[
        Path,
        typer.Option(metavar="DIR", help="Runs go to DIR/STUDY; tables, figures and verdicts to DIR/paper."),
    ] = Path("results"),
    run: Annotated[bool, typer.Option(help="With --no-run, use only the fits that are stored.")] = True,
) -> None:
    """Run the study of Rappl et al., and test its findings. It resumes where it stopped."""
    from qsim.paper.reproduction import run_studies, write_reproduction

    unsuccessful = run_studies(out, jobs, replications) if run else 0
    flags = [f"--replications {replications}"] * bool(replications) + ["--no-run"] * (not run)
    typer.echo(write_reproduction(out, out / "paper", " ".join(["qsim reproduce", *flags]), replications))
    typer.echo(f"Tables, figures and verdicts are in {out / 'paper'}.")
    if unsuccessful:
        raise QsimError(f"{unsuccessful:,} fits failed; `qsim summary DIR --table failures` lists them")
