"""`qsim methods`."""

import shutil
from typing import Annotated

import typer

WIDEST = 110


def methods(
    names: Annotated[list[str] | None, typer.Argument(metavar="[METHOD]...", help="Show only these.")] = None,
) -> None:
    """List the fitting methods, with each option and its default."""
    from qsim.fitters.catalogue import describe
    from qsim.fitters.registry import find_method, method_names

    width = min(shutil.get_terminal_size((WIDEST, 0)).columns, WIDEST)
    print("\n\n".join(describe(find_method(name), width) for name in names or method_names()))
