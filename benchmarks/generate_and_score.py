"""CPU time that a study spends outside its methods: loading, generating, the truth and scoring.

The models here cost next to nothing, so the figures are those of the generator and the metrics alone.
"""

from collections.abc import Callable

import numpy as np
from measuring import timed

from qsim.records.dataset import Covariates
from qsim.records.fit import Estimate, Fit, Selection
from qsim.study import Study, configs_folder, load_study

SMALL = {
    "formula": "y ~ x1 + x2",
    "tau": [0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95],
    "scenarios": [
        {"name": "small", "n": 50, "n_test": 50, "covariates": {"x1..x2": "normal"}, "location": "x1"}
    ],
    "methods": ["nbpss"],
}


class Flat:
    """Zero everywhere, with intervals."""

    def predict(self, covariates: Covariates) -> Estimate:
        return Estimate(*np.zeros((4, covariates.rows)))

    def main_effect(self, column: str, values: np.ndarray) -> Estimate:
        return Estimate(*np.zeros((4, len(values))))

    def slopes(self) -> dict[str, Estimate]:
        return {}


def milliseconds(work: Callable[[], object]) -> float:
    return 1000 * timed(work)[0]


def report(load: Callable[[], Study], replications: int) -> None:
    loading = milliseconds(load)
    study = load()
    scenario = study.scenarios[-1]
    truth = milliseconds(lambda: study.curves(scenario))
    batch = study.batches(scenario)[0]
    selections = tuple(Selection(effect.name, False, 0.0) for effect in batch.formula.effects)
    fits = [Fit(cell.setting, "y", Flat(), selections) for cell in batch.cells[:7]]

    def generate(score: bool) -> None:
        for replication in range(1, replications + 1):
            scorer = batch.scorer(scenario.generate(replication))
            for fit in fits if score else ():
                scorer.score(fit)

    generating = milliseconds(lambda: generate(False)) / replications
    scoring = (milliseconds(lambda: generate(True)) / replications - generating) / len(fits)
    print(f"{scenario.name:<20}{loading:>8.0f}{truth:>12.0f}{generating:>14.3f}{scoring:>12.3f}")


if __name__ == "__main__":
    print(f"{'CPU ms':<20}{'load':>8}{'truth, once':>12}{'a data set':>14}{'a score':>12}")
    report(lambda: load_study(SMALL), 1_000)
    for name in ("homoscedastic", "location-scale", "quantile-specific"):
        report(lambda name=name: load_study(configs_folder() / f"{name}.yaml"), 50)
