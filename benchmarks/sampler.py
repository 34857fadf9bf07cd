"""The sampler beside BayesX 3.0-7.1, on one core, with `preset: paper` and 33 effects.

    BAYESX=/path/to/BayesX python benchmarks/sampler.py [RUNS [ITERATIONS]]

A run's effective draws are the posterior variance of a fitted value over the variance of its estimate between
runs, pooled over the rows. BayesX's posterior sd serves both programs, and both get the same warm-up and
iterations. A qsim run is a fit of eight chains. Only sampling is timed: a short run is taken from a long one.
A slope's effective draws are its bulk effective sample size over all chains; each program has its own worst.
"""

import json
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sampler_peer import BAYESX, NO_BAYESX, Run, run_bayesx
from threadpoolctl import threadpool_limits

from qsim.fitters.contract import Problem
from qsim.fitters.registry import find_method
from qsim.numerics.convergence import convergence
from qsim.readers import read_dataset
from qsim.records.fit import Setting
from qsim.records.seed import Seed
from qsim.syntax.formula import parse_formula

DATA = Path(__file__).parents[1] / "tests" / "data"
FORMULA = parse_formula("y ~ s(x1..x16) + mrf(region)")
CHAINS, THIN = 8, 10

Program = Callable[[int, int, int, int], Run]


def run_qsim(name: str, case: Path, seed: int, warmup: int, iterations: int, thin: int) -> Run:
    data = read_dataset(case / "data.csv", ["y"], FORMULA.columns, {"region": case / "map.gra"}).data
    method, tau = find_method(name), json.loads((case / "expected.json").read_text())["tau"]
    chain = {"chains": CHAINS, "warmup": warmup, "iterations": iterations, "thin": thin}
    start = time.process_time()
    (fit,) = method.fit(
        Problem(data, FORMULA, Seed.of(seed)), [Setting(tau, method.resolve({"preset": "paper", **chain}))]
    )
    seconds = time.process_time() - start
    prediction = fit.model.predict(data.covariates)
    places = [fit.model.design.slices[name].start for name in fit.model.slopes()]
    slopes = fit.model.coefficients[places, None] + fit.model.deviations[places]
    fitted = pd.DataFrame({"estimate": prediction.estimate, "sd": prediction.sd})
    return Run(seconds, fitted, slopes.reshape(len(slopes), CHAINS, -1))


def seconds_per_iteration(program: Program) -> float:
    """Both runs keep 100 draws, so set-up and output cancel. The first short run warms any cache."""
    short = min(program(1, 100, 200, 2).seconds for _ in range(2))
    return (program(1, 100, 3200, 32).seconds - short) / 3000


def repeat(program: Program, runs: int, iterations: int) -> list[Run]:
    return [program(seed, iterations // 5, iterations, THIN) for seed in range(1, runs + 1)]


def effective_draws(runs: list[Run], posterior_variance: np.ndarray) -> dict[str, float]:
    """Per run."""
    between = np.var([run.fitted.estimate for run in runs], axis=0, ddof=1)
    slopes, _ = convergence(np.concatenate([run.slopes for run in runs], axis=1))
    return {
        "fitted values": 1 / np.mean(between / posterior_variance),
        "worst slope": slopes.min() / len(runs),
    }


def compare(case: Path, count: int, iterations: int) -> None:
    programs = {"BayesX": partial(run_bayesx, case)} if BAYESX else {}
    programs["qsim"] = partial(run_qsim, "nbpss", case)
    runs = {name: repeat(program, count, iterations) for name, program in programs.items()}
    variance = np.mean([run.fitted.sd**2 for run in next(iter(runs.values()))], axis=0)
    print(f"n = {len(variance)}")
    steps, rates = {}, {}
    for name, program in programs.items():
        steps[name], chains = seconds_per_iteration(program), CHAINS if name == "qsim" else 1
        print(f"  {name}: {1e6 * steps[name] / chains:,.1f} us per iteration and chain")
        for quantity, draws in effective_draws(runs[name], variance).items():
            rate = rates[name, quantity] = draws / (steps[name] * iterations)
            print(
                f"    {quantity}: {chains * iterations / draws:.1f} iterations per effective draw, "
                f"{rate:,.1f} per CPU second"
                + (
                    f", {rate / rates['BayesX', quantity]:,.0f} times BayesX"
                    if BAYESX and name == "qsim"
                    else ""
                )
            )
    lasso = seconds_per_iteration(partial(run_qsim, "lasso", case))
    print(f"  an iteration of the lasso costs {lasso / steps['qsim']:.2f} times one of NBPSS", flush=True)


def main(runs: str = "6", iterations: str = "10000") -> None:
    if not BAYESX:
        print(NO_BAYESX)
    with threadpool_limits(1):
        for case in ("nbpss-200", "nbpss-1000", "timing-2000"):
            compare(DATA / case, int(runs), int(iterations))


if __name__ == "__main__":
    main(*sys.argv[1:])
