"""Time and memory of `qsim fit`, `predict`, `check` and `report`, start-up included, and of reading tables.

python benchmarks/analysis.py
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from qsim.readers import read_dataset

COLUMNS = [f"x{number}" for number in range(1, 21)]
FIT = ["fit", "small.csv", "--formula", "y ~ s(x1..x4)", "--out", "fit"]
COMMANDS = {
    "fit, 200 rows, linear": [
        "fit",
        "small.csv",
        "--formula",
        "y ~ x1..x4",
        "--method",
        "linear",
        "--out",
        "fit",
    ],
    "fit, 200 rows, boosting": [*FIT, "--method", "boosting"],
    "fit, 200 rows, nbpss": FIT,
    "predict, 200 rows": ["predict", "fit", "small.csv", "--out", "new.csv"],
    "predict, 100,000 rows": ["predict", "fit", "large.csv", "--out", "new.parquet"],
    "check": ["check", "fit"],
    "report": ["report", "fit"],
}


def table(rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(rows)
    frame = pd.DataFrame(rng.uniform(-2, 2, (rows, len(COLUMNS))), columns=COLUMNS)
    return frame.assign(y=frame["x1"] + np.sin(2 * frame["x2"]) + rng.normal(size=rows)).round(5)


def run(arguments: list[str], folder: Path) -> str:
    started = time.perf_counter()
    child = subprocess.Popen(
        [sys.executable, "-m", "qsim", *arguments], cwd=folder, stdout=subprocess.DEVNULL
    )
    _, status, used = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"qsim {' '.join(arguments)} failed")
    wall = time.perf_counter() - started
    return f"{wall:6.2f} s wall {used.ru_utime + used.ru_stime:6.2f} s CPU {used.ru_maxrss / 1024:5.0f} MB"


def time_reading(file: Path, **dialect: str) -> str:
    started = time.process_time()
    read_dataset(file, ["y"], COLUMNS)
    between = time.process_time()
    pd.read_csv(file, **dialect)
    return f"{between - started:6.2f} s CPU; pandas, told the dialect, {time.process_time() - between:.2f} s"


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        table(200).to_csv(folder / "small.csv", index=False)
        table(100_000).to_csv(folder / "large.csv", index=False)
        table(100_000).to_csv(folder / "commas.csv", index=False, sep=";", decimal=",")
        for title, arguments in COMMANDS.items():
            if arguments[0] == "fit":
                run(arguments, folder)  # compile the kernels
            print(f"{title:<32}{run(arguments, folder)}")
        print(f"{'read 100,000 by 21':<32}{time_reading(folder / 'large.csv')}")
        print(
            f"{'the same with decimal commas':<32}{time_reading(folder / 'commas.csv', sep=';', decimal=',')}"
        )


if __name__ == "__main__":
    main()
