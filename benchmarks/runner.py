"""What the runner itself costs, measured with a method that does nothing.

    python benchmarks/runner.py [FITS]

Times are of whole commands, start-up included. CPU time covers the supervisor and its workers.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

METHOD = "def fit(x, y, tau):\n    return lambda new: 0.0\n"
STUDY = """
name: trivial
tau: [0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95]
formula: y ~ x1 + x2
scenarios:
  - {name: small, n: 50, n_test: 50, covariates: {x1..x2: "uniform(-1, 1)"}, location: x1}
methods:
  - name: trivial.py:fit
"""
TAUS = 7


def measure(folder: Path, *words: object) -> tuple[float, float, float]:
    """A command's wall seconds, CPU seconds, and the peak megabytes of its largest process."""
    start = time.perf_counter()
    command = [sys.executable, *map(str, words)]
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def show(name: str, figures: tuple[float, float, float]) -> None:
    print("{:<44}{:7.2f} s wall {:7.2f} s CPU {:5.0f} MB".format(name, *figures), flush=True)


def run(folder: Path, fits: int) -> tuple[str, int]:
    """Run without the summary table, whose memory is not the runner's."""
    replications, out = -(-fits // TAUS), f"out-{fits}"
    call = f"import qsim; qsim.run('study.yaml', '{out}', 1, {replications}, progress=False)"
    figures = measure(folder, "-c", call)
    show(f"run {replications * TAUS:,} fits on one worker", figures)
    usage = json.loads((folder / out / "provenance.json").read_text())[0]["usage"]
    stages = ", ".join(f"{stage} {seconds:.1f} s" for stage, seconds in usage["cpu_seconds"].items())
    print(
        f"  all told {figures[0] / fits * 1e3:.2f} ms wall and {figures[1] / fits * 1e3:.2f} ms CPU per fit"
    )
    print(f"  worker: {usage['peak_worker_bytes'] / 2**20:.0f} MB; {stages}")
    return out, replications


def main(fits: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, qsim = Path(name), ("-m", "qsim")
        (folder / "trivial.py").write_text(METHOD)
        (folder / "study.yaml").write_text(STUDY)
        run(folder, fits // 10)
        out, replications = run(folder, fits)
        show("status", measure(folder, *qsim, "status", out))
        rerun = ("run", "study.yaml", "--out", out, "--replications", replications)
        show("rerun with nothing to do, with its summary", measure(folder, *qsim, *rerun))
        array = (
            "slurm",
            "study.yaml",
            "--out",
            "array",
            "--replications",
            1_000_000 // TAUS + 1,
            "--tasks",
            1000,
        )
        show("plan a million fits for 1,000 tasks", measure(folder, *qsim, *array))


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100_000)
