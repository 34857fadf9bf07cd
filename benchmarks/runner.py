"""What the runner itself costs, measured with a method that does nothing.

    python benchmarks/runner.py [FITS]

Times are of whole commands, start-up included. CPU time covers the supervisor and its workers.
"""

import json
import sys
import tempfile
from pathlib import Path

from measuring import Usage, run_python, run_qsim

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


def show(name: str, figures: Usage) -> None:
    print(f"{name:<44}{figures}", flush=True)


def run(folder: Path, fits: int) -> tuple[str, int]:
    """Run without the summary table, whose memory is not the runner's."""
    replications, out = -(-fits // TAUS), f"out-{fits}"
    call = f"import qsim; qsim.run('study.yaml', '{out}', 1, {replications}, progress=False)"
    figures = run_python("-c", call, folder=folder)
    show(f"run {replications * TAUS:,} fits on one worker", figures)
    usage = json.loads((folder / out / "provenance.json").read_text())[0]["usage"]
    stages = ", ".join(f"{stage} {seconds:.1f} s" for stage, seconds in usage["cpu_seconds"].items())
    wall, cpu = (1e3 * seconds / fits for seconds in (figures.wall, figures.cpu))
    print(f"  all told {wall:.2f} ms wall and {cpu:.2f} ms CPU per fit")
    print(f"  worker: {usage['peak_worker_bytes'] / 2**20:.0f} MB; {stages}")
    return out, replications


def main(fits: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "trivial.py").write_text(METHOD)
        (folder / "study.yaml").write_text(STUDY)
        run(folder, fits // 10)
        out, replications = run(folder, fits)
        show("status", run_qsim("status", out, folder=folder))
        rerun = ("run", "study.yaml", "--out", out, "--replications", replications)
        show("rerun with nothing to do, with its summary", run_qsim(*rerun, folder=folder))
        array = ("slurm", "study.yaml", "--out", "array", "--replications", 1_000_000 // TAUS + 1)
        show("plan a million fits for 1,000 tasks", run_qsim(*array, "--tasks", 1000, folder=folder))


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100_000)
