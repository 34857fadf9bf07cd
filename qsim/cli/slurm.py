"""`qsim slurm`."""

from typing import Annotated

import typer
from typer import Option

from qsim.cli import _running as flags
from qsim.cli._options import pairs


def slurm(
    config: flags.Config,
    out: flags.Out = None,
    tasks: Annotated[
        int | None, Option(help="Array tasks.  [default: from a pilot and --time]", metavar="N")
    ] = None,
    submit: Annotated[bool, Option("--submit", help="Send the array, and a job that collects it.")] = False,
    time: Annotated[str | None, Option(help="Each task's time limit, as sbatch takes it.")] = None,
    cpus: Annotated[int | None, Option(help="Workers per task.  [default: 1]", metavar="N")] = None,
    parallel: Annotated[int | None, Option(help="The most tasks to run at once.", metavar="N")] = None,
    partition: Annotated[str | None, Option(help="Passed to sbatch.")] = None,
    account: Annotated[str | None, Option(help="Passed to sbatch.")] = None,
    memory: Annotated[str | None, Option("--memory", "--mem", help="Memory per task, such as 2G.")] = None,
    setup: Annotated[list[str] | None, Option(help="A shell line to run first; repeatable.")] = None,
    sbatch: Annotated[
        list[str] | None, Option(help="Another option, as in --sbatch=--qos=long; repeatable.")
    ] = None,
    replications: flags.Replications = None,
    only: flags.Only = None,
    retry_failed: flags.RetryFailed = False,
    discard_stale: flags.DiscardStale = False,
    keep_stale: flags.KeepStale = False,
) -> None:
    """Write, and submit, a Slurm array for a study's missing fits."""
    from qsim.runner.slurm.submission import prepare

    size = {"tasks": tasks, "time": time, "cpus": cpus, "parallel": parallel, "memory": memory}
    site = {"partition": partition, "account": account, "setup": setup, "sbatch": sbatch}
    text = prepare(
        config,
        out,
        size | site,
        submit=submit,
        replications=replications,
        only=pairs("--only", only),
        retry_failed=retry_failed,
        stale=flags.stale_policy(discard_stale, keep_stale),
    )
    typer.echo(text)
