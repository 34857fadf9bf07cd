"""Wilcoxon tests between methods that were fitted to the same resamples."""

from itertools import combinations

import pandas as pd
from scipy import stats

from qsim.report.outcomes import Outcomes
from qsim.report.study.looks import panel_title
from qsim.report.tables import Table

WILCOXON_CAVEAT = (
    "Resamples of one file overlap, so the pairs are not independent, and more resamples make any "
    "difference significant. These p-values overstate the evidence: read the differences."
)

_TESTED = {
    "r2_common": "R² on the test rows",
    "r2_common_train": "R² on the training rows",
    "loss": "check loss",
}


def wilcoxon_tests(fits: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Signed-rank tests of all pairs of methods, with Bonferroni's adjustment within a scenario and tau."""
    tests = []
    for key, rows in fits.groupby(["scenario_id", "response", "tau"], observed=True, dropna=False):
        values = rows[rows[metric].notna()].pivot(index="replication", columns="method_id", values=metric)
        pairs = list(combinations(values.dropna(axis=1, how="all").sort_index(axis=1).columns, 2))
        for first, second in pairs:
            gaps = (values[first] - values[second]).dropna()
            p = stats.wilcoxon(gaps).pvalue if gaps.any() else 1.0
            tests.append((*key, first, second, len(gaps), gaps.median(), p, min(1.0, p * len(pairs))))
    names = ["scenario_id", "response", "tau", "first", "second", "pairs", "median", "p", "adjusted"]
    return pd.DataFrame(tests, columns=names)


def wilcoxon_tables(outcomes: Outcomes, fits: pd.DataFrame) -> list[Table]:
    tables = (_table(outcomes, fits, metric) for metric in _TESTED if outcomes.has(metric))
    return [table for table in tables if table.rows]


def _table(outcomes: Outcomes, fits: pd.DataFrame, metric: str) -> Table:
    names, tests = outcomes.method_labels, wilcoxon_tests(fits, metric)
    rows = [
        (panel_title(outcomes, scenario, response), tau, names[first], names[second], *numbers)
        for scenario, response, tau, first, second, *numbers in tests.itertuples(index=False)
    ]
    header = ["scenario", "tau", "first", "second", "pairs"]
    header += ["median of first minus second", "p", "Bonferroni p"]
    return Table(header, rows, f"Paired Wilcoxon signed-rank tests: {_TESTED[metric]}", WILCOXON_CAVEAT)
