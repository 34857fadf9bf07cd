"""`qsim status`."""

from qsim.cli import _running as flags


def status(folder: flags.Folder) -> None:
    """Count a study's done, failed and pending fits."""
    from qsim.runner.status import describe_status

    print(describe_status(folder))
