"""Which scenarios and taus get a figure of their own, so that a large study's report stays readable."""

import pandas as pd

from qsim.report.labels import spell
from qsim.report.outcomes import Outcomes
from qsim.report.page import Block
from qsim.report.study.looks import panel_rows, panel_title

MOST_DETAILS = 12


def titled_parts(outcomes: Outcomes, frame: pd.DataFrame, *keys: str) -> list[tuple[str, pd.DataFrame]]:
    """The parts of a frame that get a figure each, with their titles."""
    groups = frame.groupby(["scenario_id", "response", *keys], observed=True, dropna=False)
    parts = []
    for (scenario, response, *values), rows in groups:
        named = (
            f"τ = {spell(value)}" if key == "tau" else value for key, value in zip(keys, values, strict=True)
        )
        parts.append((", ".join([panel_title(outcomes, scenario, response), *filter(pd.notna, named)]), rows))
    return parts


def detailed_scenarios(outcomes: Outcomes) -> tuple[list[str], list[Block]]:
    """The scenarios that get figures of their own, and a word on any that do not."""
    scenarios = list(outcomes.fits["scenario_id"].drop_duplicates().sort_values())
    figures_each = outcomes.fits["response"].nunique(dropna=False) * (3 if outcomes.has("r2") else 1)
    most = max(1, MOST_DETAILS // figures_each)
    rest = f"The figures of single scenarios show the first {most} of {len(scenarios)}; --only picks others."
    return scenarios[:most], [rest] if len(scenarios) > most else []


def chosen_taus(frame: pd.DataFrame) -> list[float]:
    """The lowest, middle and highest tau; with many scenarios, the middle one alone."""
    chosen = set()
    parts = panel_rows(frame)
    for rows in parts:
        taus = sorted(rows["tau"].unique().tolist())
        middle = min(taus, key=lambda tau: abs(tau - 0.5))
        chosen |= {taus[0], middle, taus[-1]} if 3 * len(parts) <= MOST_DETAILS else {middle}
    return sorted(chosen)


def few_taus(frame: pd.DataFrame) -> pd.DataFrame:
    return frame[frame["tau"].isin(chosen_taus(frame))]
