"""`qsim schema`."""

from typing import Annotated

import typer


def schema(kind: Annotated[str, typer.Argument(help="study, or analysis for `qsim fit`.")] = "study") -> None:
    """Print the JSON Schema of a config, for an editor."""
    from qsim.reference.schemas import schema_text

    typer.echo(schema_text(kind.lower()), nl=False)
