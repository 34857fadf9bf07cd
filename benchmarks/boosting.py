"""Quantile boosting beside mboost, on one core, with 34 learners and `preset: paper`.

    python benchmarks/boosting.py [MBOOST_ITERATIONS]

mboost runs MBOOST_ITERATIONS (300) iterations, and its time for longer paths is projected from them.
Rscript comes from PATH or RSCRIPT, and needs the packages mboost and jsonlite.
"""

import sys
import time
from pathlib import Path

import numpy as np
from boosting_peer import NO_R, RSCRIPT, run_peer
from measuring import peak_megabytes
from threadpoolctl import threadpool_limits

from qsim.fitters.boosting.options import BOOSTING
from qsim.fitters.boosting.quantile import QuantileFamily
from qsim.fitters.boosting.training import Training
from qsim.fitters.contract import Problem
from qsim.readers import read_dataset
from qsim.records.fit import Setting
from qsim.records.seed import Seed
from qsim.syntax.formula import parse_formula

DATA = Path(__file__).parents[1] / "tests" / "data"
FORMULA = parse_formula("y ~ s(x1..x16) + mrf(region)")
PAPER = BOOSTING.resolve({"preset": "paper"})
TAU = 0.1
# A path stalls after some tens of thousands of iterations, and is far cheaper from then on.
LENGTHS = (3_000, 100_000)


def load(case: str) -> Problem:
    folder = DATA / case
    loaded = read_dataset(folder / "data.csv", ["y"], FORMULA.columns, {"region": folder / "map.gra"})
    return Problem(loaded.data, FORMULA, Seed.of(1))


def compare(problem: Problem, peer_iterations: int) -> None:
    training = Training(problem)
    whole = training.whole([training.design(FORMULA.effects)], PAPER)
    family = QuantileFamily.of(training.response, training.weights, TAU, PAPER)
    peer = (
        run_peer(training.response, training.covariates, whole, peer_iterations, f"QuantReg({TAU})")
        if RSCRIPT
        else None
    )
    print(f"n = {problem.data.rows}")
    if peer:
        print(f"  mboost: {1e6 * peer.per_iteration:,.0f} us per iteration; {peer.agreement(family, whole)}")

    for length in LENGTHS:
        whole.derived.clear()
        paths, start = family.start(whole), time.process_time()
        paths.advance(np.array([length]))
        seconds = (time.process_time() - start) / length
        ratio = f", {peer.per_iteration / seconds:,.0f} times as fast" if peer else ""
        print(f"  first {length:,} iterations: {1e6 * seconds:.2f} us each{ratio}")

    for name, options in (("paper", PAPER), ("default", BOOSTING.resolve({}))):
        start = time.process_time()
        (fit,) = BOOSTING.fit(problem, [Setting(TAU, options)])
        seconds, tuning = time.process_time() - start, fit.diagnostics
        ratio = (
            f", {peer.projected(tuning, options.folds) / seconds:,.0f} times as fast (projected)"
            if peer
            else ""
        )
        print(f"  {name}: mstop {tuning['mstop']:,} of {tuning['path_length']:,} in {seconds:.2f} s{ratio}")
    print(f"  peak memory so far: {peak_megabytes():.0f} MB", flush=True)


def main(peer_iterations: int = 300) -> None:
    if not RSCRIPT:
        print(NO_R)
    problems = [load(case) for case in ("nbpss-200", "nbpss-1000", "timing-2000")]
    list(BOOSTING.fit(problems[0], [Setting(TAU, BOOSTING.resolve({"mstop": 1}))]))  # loads the kernels
    for problem in problems:
        compare(problem, peer_iterations)


if __name__ == "__main__":
    with threadpool_limits(1):
        main(*map(int, sys.argv[1:]))
