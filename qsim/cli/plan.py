"""`qsim plan`."""

from typing import Annotated

import typer

from qsim.cli import _running as flags
from qsim.cli._options import pairs


def plan(
    config: flags.Config,
    out: flags.Out = None,
    jobs: flags.Jobs = None,
    replications: flags.Replications = None,
    only: flags.Only = None,
    pilot: Annotated[
        bool, typer.Option(help="Time some real fits; without it, only check and count.")
    ] = True,
) -> None:
    """Check a study, count its fits, and estimate CPU time, memory and disk."""
    from qsim.runner.planning import describe_plan

    print(describe_plan(config, out, jobs, replications, pairs("--only", only), pilot))
