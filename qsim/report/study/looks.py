"""How methods, scenarios and taus appear in every figure of a study."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from qsim.report.labels import spell
from qsim.report.outcomes import Outcomes
from qsim.report.style import (
    legend_above,
    series_style,
    shade,
)


def method_style(outcomes: Outcomes, method_id: str) -> dict[str, Any]:
    """A method looks the same in all figures. Among many, those of one label are shades of one colour."""
    methods = outcomes.methods
    position = list(methods["method_id"]).index(method_id)
    labels = methods["method"].cat.codes.to_numpy()
    if len(methods) <= 4 or not labels.any():
        return series_style(position)
    namesakes = labels == labels[position]
    colour = series_style(labels[position])["color"]
    return series_style(position) | {"color": shade(colour, namesakes[:position].sum(), namesakes.sum())}


def methods_in(rows: pd.DataFrame) -> list[str]:
    """The ids of the methods that occur, in the config's order."""
    return list(rows["method_id"].drop_duplicates().sort_values())


def method_legend(figure: Figure, outcomes: Outcomes, methods: Sequence[str], **extra: Line2D) -> None:
    handles = [Line2D([], [], **method_style(outcomes, method)) for method in methods]
    labels = [textwrap.fill(outcomes.method_labels[method], 100) for method in methods]
    legend_above(figure, [*handles, *extra.values()], [*labels, *extra])


def panel_title(outcomes: Outcomes, scenario_id: str, response: Any) -> str:
    return outcomes.scenario_labels[scenario_id] + ("" if pd.isna(response) else f", {response}")


def panel_rows(fits: pd.DataFrame) -> list[pd.DataFrame]:
    """The rows of each scenario and response."""
    return [rows for _, rows in fits.groupby(["scenario_id", "response"], observed=True, dropna=False)]


def tau_ticks(axes: Axes, taus: Sequence[float], most: int) -> None:
    """Taus stand at 0, 1, 2, ..., since the tails would be crowded on their own scale."""
    step = math.ceil(len(taus) / most)
    axes.set_xticks(range(0, len(taus), step), [spell(tau).removeprefix("0") for tau in taus[::step]])
    axes.set_xlim(-0.5, len(taus) - 0.5)
