"""`qsim replay`."""

from typing import Annotated

import typer

from qsim.cli import _running as flags
from qsim.cli._options import pairs


def replay(
    folder: flags.Folder,
    only: flags.Only = None,
    pdb: Annotated[bool, typer.Option("--pdb", help="Open the debugger where the fit fails.")] = False,
) -> None:
    """Run one fit again in the foreground, with its full traceback.

    It takes the fit that --only picks, or else the first failed one. Nothing is stored.
    """
    from qsim.runner import replay

    if not replay.replay(folder, pairs("--only", only), pdb):
        raise typer.Exit(1)
