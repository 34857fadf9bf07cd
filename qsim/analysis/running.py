"""Call a fitter, for a fit or for the refits that check one."""

from collections.abc import Callable, Sequence

from threadpoolctl import threadpool_limits

from qsim.fitters.contract import Method, Options, Problem
from qsim.records.dataset import Dataset
from qsim.records.fit import Failure, Fit, Setting
from qsim.records.seed import Seed
from qsim.syntax.formula import Formula


def run_method(
    method: Method,
    options: Options,
    formula: Formula,
    taus: Sequence[float],
    data: Dataset,
    seed: Seed,
    progress: Callable[[float], None],
) -> tuple[list[Fit], list[str]]:
    """The fits, by response and then by tau, and a sentence on each one that failed."""
    with threadpool_limits(1):  # the matrices are small, and a result should not depend on the cores
        results = list(
            method.fit(Problem(data, formula, seed, progress), [Setting(tau, options) for tau in taus])
        )
    results.sort(key=lambda result: (formula.responses.index(result.response), result.setting.tau))
    failures = [
        f"The fit of {result.response} at tau = {result.setting.tau:g} failed: {result.message.rstrip('.')}."
        for result in results
        if isinstance(result, Failure)
    ]
    return [result for result in results if isinstance(result, Fit)], failures
