"""The flags that the commands which run a study share."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from qsim.errors import InputError

Config = Annotated[Path, typer.Argument(help="The study's YAML file.", metavar="CONFIG", show_default=False)]
Folder = Annotated[Path, typer.Argument(help="A study's results.", metavar="DIR", show_default=False)]
Out = Annotated[Path | None, typer.Option(help="The results folder.  [default: results/NAME]", metavar="DIR")]
Jobs = Annotated[
    int | None, typer.Option("--jobs", "-j", help="Worker processes.  [default: all cores]", metavar="N")
]
Replications = Annotated[int | None, typer.Option(help="Replaces the config's number.", metavar="N")]
Only = Annotated[
    list[str] | None,
    typer.Option(
        help="Pick a scenario, method, tau, replication or grid value; repeatable.", metavar="KEY=VALUE"
    ),
]
RetryFailed = Annotated[bool, typer.Option("--retry-failed", help="Run failed fits again.")]
DiscardStale = Annotated[
    bool, typer.Option("--discard-stale", help="Delete stored fits that an edit has outdated, and redo them.")
]
KeepStale = Annotated[
    bool, typer.Option("--keep-stale", help="Keep stored fits of a plug-in whose edit does not change them.")
]


def stale_policy(discard: bool, keep: bool) -> Literal["refuse", "discard", "keep"]:
    if discard and keep:
        raise InputError("--discard-stale and --keep-stale exclude each other")
    return "discard" if discard else "keep" if keep else "refuse"
