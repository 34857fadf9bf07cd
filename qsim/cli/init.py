"""`qsim init`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer


def init(
    template: Annotated[str, typer.Argument(help="The config to start from; see --list.")] = "study",
    out: Annotated[Path | None, typer.Option(help="The file to write, by default TEMPLATE.yaml.")] = None,
    schema: Annotated[bool, typer.Option(help="Put a JSON Schema beside it, for editors.")] = True,
    show: Annotated[bool, typer.Option("--list", help="List the templates.")] = False,
) -> None:
    """Write a commented config into the current folder."""
    from qsim.reference.templates import describe, templates, write_template

    if show:
        for name, path in templates().items():
            typer.echo(f"{name:<20}{describe(path)}")
    else:
        for file in write_template(template, out, schema):
            typer.echo(f"Wrote {shlex.quote(str(file))}")
