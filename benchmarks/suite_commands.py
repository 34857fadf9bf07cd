"""The cases command/NAME, python/NAME and read/NAME of suite.py.

Commands include their start-up, and calls from Python are timed with the libraries loaded. For stores of the
paper's size and beyond, see summaries.py and runner.py.
"""

import importlib.util
import os
import shlex
from collections.abc import Callable
from functools import partial
from typing import Any

from measuring import Usage, in_child, peak_megabytes, run_python, run_qsim, timed
from suite_cases import IMPORTS, PEER, Gap, Session, Shape

SMALL, LARGE, WIDE = Shape(200, 4), Shape(100_000, 20), Shape(10_000, 100)
LIBRARIES = "import numba, pandas, pyarrow.parquet, pydantic, scipy.linalg, scipy.sparse, typer"
STUDY = """
name: study
seed: {seed}
replications: 4
tau: [0.1, 0.5]
formula: y ~ s(x1..x3)
scenarios:
  - {{name: curved, n: 300, n_test: 1000, covariates: {{x1..x3: normal}}, location: x1 + cos(2 * x2)}}
methods: [nbpss, linear]
"""
RUN = "run study.yaml --out stored --jobs 1"
FIT = "fit {small} --formula 'y ~ s(x1..x4)' --tau 0.1,0.5 --out fitted"
MAKERS = {"stored": RUN, "fitted": FIT}  # the command that makes each folder which others read

COMMANDS = {
    "help": "--help",
    "methods": "methods",
    "init": "init --out new.yaml",
    "simulate": "simulate study.yaml --out simulated.csv",
    "plan": "plan study.yaml --jobs 1",
    "slurm": "slurm study.yaml --out array --tasks 4",
    "run": RUN,
    "status": "status stored",
    "summary": "summary stored",
    "replay": "replay stored --only method=linear --only replication=1 --only tau=0.5",
    "report-study": "report stored",
    "fit": FIT,
    "fit-large": "fit {large} --formula 'y ~ x1..x20' --method linear --set resamples=0 --out large",
    "predict": "predict fitted {small} --out predicted.csv",
    "predict-large": "predict fitted {large} --out predicted.csv",
    "check": "check fitted",
    "report-fit": "report fitted",
    "reproduce": "reproduce --replications 1 --jobs 1 --out paper",
}

# Each takes the module qsim and the small table. Reports are left to the commands, which only call them.
CALLS: dict[str, Callable[[Any, Any], object]] = {
    "run": lambda qsim, table: qsim.run("study.yaml", "called", jobs=1, progress=False),
    "summarise": lambda qsim, table: qsim.summarise(qsim.read("stored")),
    "load-and-predict": lambda qsim, table: qsim.load("fitted").predict(table),
    "check": lambda qsim, table: qsim.load("fitted").check(table),
}
if importlib.util.find_spec("sklearn"):
    CALLS["estimator"] = lambda qsim, table: (
        qsim.QuantileRegressor().fit(table[SMALL.columns], table["y"]).predict(table[SMALL.columns])
    )

# A table, how its usual text is changed, and what pandas must then be told.
FILES: dict[str, tuple[Shape, Callable[[str], str], dict[str, str]]] = {
    "rows=100": (Shape(100, 20), str, {}),
    "rows=100000": (LARGE, str, {}),
    "covariates=100": (WIDE, str, {}),
    "decimal-commas": (
        LARGE,
        lambda text: text.replace(",", ";").replace(".", ","),
        {"sep": ";", "decimal": ","},
    ),
    "empty-rows": (LARGE, lambda text: text.replace("\n", "\n\n", 5), {}),
}


def names() -> list[str]:
    parts = {"command": COMMANDS, "python": CALLS, "read": FILES}
    return [f"{part}/{name}" for part, cases in parts.items() for name in cases]


def run(session: Session) -> list[Gap]:
    (session.folder / "study.yaml").write_text(STUDY.format(seed=session.seed))
    gaps = _time_commands(session, [name for name in COMMANDS if session.wants(f"command/{name}")])
    if calls := [name for name in CALLS if session.wants(f"python/{name}")]:
        _make_folders(session, list(MAKERS))
        in_child(_time_calls, session, calls)
    if files := [name for name in FILES if session.wants(f"read/{name}")]:
        gaps += in_child(_time_reading, session, files)
    return gaps


def _time_commands(session: Session, chosen: list[str]) -> list[Gap]:
    if not chosen:
        return []
    floor, gaps = run_python("-c", f"{LIBRARIES}, os; os._exit(0)"), []
    print(f"\n{'importing the libraries':30}{floor}")
    for name in chosen:
        command = COMMANDS[name]
        _make_folders(session, [] if command in MAKERS.values() else command.split())
        usage = _run(session, command)
        print(f"{'command/' + name:30}{usage}{', with compiling' * usage.compiled}", flush=True)
        gaps.append(Gap(f"command/{name}", IMPORTS, usage.cpu, floor.cpu))
    return gaps


def _make_folders(session: Session, words: list[str]) -> None:
    for folder, command in MAKERS.items():
        if folder in words and not (session.folder / folder).exists():
            _run(session, command)


def _run(session: Session, command: str) -> Usage:
    shapes = {"{small}": SMALL, "{large}": LARGE}
    words = [session.file(shapes[word]) if word in shapes else word for word in shlex.split(command)]
    return run_qsim(*words, folder=session.folder)


def _time_calls(session: Session, chosen: list[str]) -> None:
    import qsim

    os.chdir(session.folder)
    table = session.table(SMALL)
    print()
    for name in chosen:
        call = partial(CALLS[name], qsim, table)
        if name != "run":  # a second run would find its work done
            call()
        print(
            f"{'python/' + name:30}{timed(call)[0]:7.2f} s CPU {peak_megabytes():6.0f} MB so far", flush=True
        )


def _time_reading(session: Session, chosen: list[str]) -> list[Gap]:
    import pandas as pd

    from qsim.readers import read_dataset

    file, gaps = session.folder / "dialect.csv", []
    print()
    for name in chosen:
        shape, respell, dialect = FILES[name]
        file.write_text(respell(session.file(shape).read_text()))
        ours, _ = timed(partial(read_dataset, file, ["y", "y2", "share"], shape.columns), repeat_for=0.1)
        theirs, _ = timed(partial(pd.read_csv, file, **dialect), repeat_for=0.1)
        print(f"{'read/' + name:30}{ours:7.3f} s CPU {peak_megabytes():6.0f} MB so far", flush=True)
        gaps.append(Gap(f"read/{name}", PEER, ours, theirs, f"pandas, told the dialect, {theirs:.3f} s"))
    return gaps
