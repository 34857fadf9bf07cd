"""`qsim run`."""

from typing import Annotated

import typer

from qsim.cli import _running as flags
from qsim.cli._options import pairs


def run(
    config: flags.Config,
    out: flags.Out = None,
    jobs: flags.Jobs = None,
    replications: flags.Replications = None,
    only: flags.Only = None,
    shard: Annotated[str | None, typer.Option(help="Do the I-th of N equal parts.", metavar="I/N")] = None,
    retry_failed: flags.RetryFailed = False,
    discard_stale: flags.DiscardStale = False,
    keep_stale: flags.KeepStale = False,
) -> None:
    """Run a study, or what is missing of it."""
    from qsim.runner import local
    from qsim.runner.progress import say
    from qsim.runner.signals import StoppedError
    from qsim.runner.status import describe_faults

    stale = flags.stale_policy(discard_stale, keep_stale)
    picks = pairs("--only", only)
    try:
        results = local.run(
            config, out, jobs, replications, picks, shard, retry_failed=retry_failed, stale=stale
        )
    except (StoppedError, KeyboardInterrupt) as stop:
        say(str(stop) or "interrupted")
        raise typer.Exit(128 + getattr(stop, "signal", 2)) from None
    if shard and not results.is_compact:  # other shards are at work, and the last to end sums up
        return
    counts = results.counts()
    if counts.ok and not (shard and counts.pending):
        from qsim.report.summary import overview

        print(overview(results.folder))
    if counts.unsuccessful:
        say("\n".join(["some fits failed", *describe_faults(results)]))
