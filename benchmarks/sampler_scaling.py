"""How the sampler's time and memory grow with rows and regions, and what calibration adds.

python benchmarks/sampler_scaling.py
"""

import resource
import time

from threadpoolctl import threadpool_limits

from qsim.fitters.contract import Problem
from qsim.fitters.registry import find_method
from qsim.records.fit import Setting
from qsim.study import load_study

NBPSS = find_method("nbpss")
LEVELS = (0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95)


def simulated(rows: int, regions: int) -> Problem:
    scenario = {
        "name": "survey",
        "n": rows,
        "n_test": 100,
        "covariates": {"x1..x4": "uniform(-2, 2)", "d1..d4": "binary"},
        "map": {"column": "region", "regions": regions},
        "location": "x1 + sin(2 * x2) + 0.5 * d1 + 0.5 * sin(u) * cos(v)",
        "scale": "exp(0.2 * x3)",
    }
    config = {"name": "scaling", "formula": "y ~ s(x1..x4) + d1..d4 + mrf(region)", "methods": ["nbpss"]}
    (scenario,) = load_study({**config, "scenarios": [scenario]}).scenarios
    sample = scenario.generate(1)
    return Problem(sample.train, scenario.formula, sample.seed)


def seconds(problem: Problem, levels: tuple[float, ...], **options: object) -> tuple[float, list[int]]:
    """The CPU time of fitting as `qsim fit` does, and the iterations that each level took."""
    resolved = NBPSS.resolve({**NBPSS.analysis_defaults, **options})
    start = time.process_time()
    fits = NBPSS.fit(problem, [Setting(tau, resolved) for tau in levels])
    iterations = [fit.diagnostics["iterations"] for fit in fits]
    return time.process_time() - start, iterations


def seconds_per_iteration(problem: Problem, iterations: int) -> float:
    short, long = (
        seconds(problem, (0.1,), calibrate=False, warmup=warmup, iterations=20, thin=1)[0]
        for warmup in (0, iterations)
    )
    return (long - short) / iterations


def calibration_cost(problem: Problem) -> None:
    for label, options in (("until converged", {}), ("2,000 iterations", {"iterations": 2000})):
        (plain, _), (calibrated, _) = (
            seconds(problem, LEVELS, calibrate=on, **options) for on in (False, True)
        )
        print(f"seven levels, {label}: {plain:.1f} s without calibration, {calibrated:.1f} s with it")


def growth() -> None:
    problems = simulated(10_000, 300), simulated(100_000, 3_000)
    for problem in problems:
        seconds_per_iteration(problem, 1)  # the map's symbolic factorisation is then cached for both runs
    small, large = seconds_per_iteration(problems[0], 2000), seconds_per_iteration(problems[1], 1000)
    print(f"an iteration of 8 lanes: {1e3 * small:.2f} ms at 10,000 rows and 300 regions")
    print(f"  {1e3 * large:.2f} ms at 100,000 rows and 3,000 regions: {large / small:.1f} times", flush=True)
    total, (iterations,) = seconds(problems[1], (0.1,))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"a default fit there: {total:.0f} s, {iterations:,} iterations, a peak of {peak:,.0f} MB")


if __name__ == "__main__":
    with threadpool_limits(1):
        seconds(simulated(100, 10), (0.5,), iterations=100)
        calibration_cost(simulated(1000, 300))
        growth()
