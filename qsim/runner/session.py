"""One process's turn in a results folder: run a schedule into a journal, and record that it did."""

import os
import time
from contextlib import suppress
from pathlib import Path

from qsim.errors import InputError, listing
from qsim.runner.progress import say, showing_progress
from qsim.runner.recorder import Recorder
from qsim.runner.schedule import Schedule
from qsim.runner.signals import catching_stops
from qsim.storage.journal import JournalWriter
from qsim.storage.manifest import Manifest
from qsim.storage.provenance import describe_run, gathered_runs, now, save_run
from qsim.writers.files import WriteError
from qsim.writers.text import count

MOST_JOBS = 4_096


def choose_jobs(jobs: int | None) -> int:
    """By default every core that is ours. Inside a Slurm job, joblib may see the whole node."""
    if jobs not in (None, -1):
        if not (isinstance(jobs, int) and 1 <= jobs <= MOST_JOBS):
            raise InputError(f"--jobs must be a whole number from 1 to {MOST_JOBS:,}, not {jobs}")
        return jobs
    if "SLURM_JOB_ID" in os.environ:
        return int(os.environ.get("SLURM_CPUS_PER_TASK", 1))
    import joblib

    return joblib.cpu_count()


def execute(schedule: Schedule, folder: Path, run: str, jobs: int | None, is_shown: bool) -> int | None:
    """Run the scheduled fits into a journal. Give the signal that cut this short, if one did."""
    from qsim.runner.pool import Pool

    jobs, fits = min(choose_jobs(jobs), int(schedule.mine.sum())), schedule.fits
    record = describe_run(run) | {"jobs": jobs, "scheduled": fits}
    save_run(folder, record)
    if is_shown:
        say(f"running {count(fits, 'fit')} on {count(jobs, 'worker')} into {folder}")
        for note in _remarks(schedule, folder, str(record["qsim"])):
            say(note)
    journal, started = JournalWriter(folder, run, Manifest.load(folder)), time.monotonic()
    with catching_stops() as caught, showing_progress(fits, is_shown) as advance:
        recorder = Recorder(schedule.design, journal, advance)
        pool = Pool(schedule.design, schedule.tasks(), recorder)
        try:
            pool.run(jobs, lambda: bool(caught))
            recorder.settle(lambda: bool(caught))
        finally:
            recorder.flush()
            journal.close()
            seconds = {stage: round(value, 3) for stage, value in sorted(pool.seconds.items())}
            usage = {"cpu_seconds": seconds, "peak_worker_bytes": pool.peak_bytes}
            usage["wall_seconds"] = round(time.monotonic() - started, 3)
            with suppress(WriteError):  # which would hide the error that came first
                save_run(folder, record | {"ended": now(), "usage": usage})
    return caught[0] if caught else None


def _remarks(schedule: Schedule, folder: Path, version: str) -> list[str]:
    notes = [note for scenario in schedule.design.study.scenarios for note in scenario.notes]
    if others := {record["qsim"] for record in gathered_runs(folder)} - {version}:
        notes.append(f"{folder} has fits from qsim {listing(sorted(others))}, and this is {version}")
    return list(dict.fromkeys(notes))
