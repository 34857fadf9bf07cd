"""One metric along tau: a panel per scenario, and a series per method."""

import math
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from qsim.report.outcomes import Outcomes, spell
from qsim.report.statistics import Groups, numbers_of
from qsim.report.style import GUIDE, legend_above, panels, plain_log_ticks, series_style

NORMAL_975 = 1.96
MOST_TICKS = 9
_SLOT = 0.62  # of the gap between two taus, shared out among the methods


@dataclass(frozen=True)
class Scale:
    """A metric, and how to show it."""

    metric: str
    label: str
    guide: float | None = None  # the ideal value
    share: bool = False  # between 0 and 1, and so alike in all panels
    log: bool = False


def method_style(outcomes: Outcomes, method_id: str) -> dict[str, Any]:
    """A method looks the same in all figures of a report."""
    return series_style(list(outcomes.methods["method_id"]).index(method_id))


def method_legend(figure: Figure, outcomes: Outcomes, methods: Sequence[str], **extra: Line2D) -> None:
    handles = [Line2D([], [], **method_style(outcomes, method)) for method in methods]
    labels = [textwrap.fill(outcomes.method_labels[method], 100) for method in methods]
    legend_above(figure, [*handles, *extra.values()], [*labels, *extra])


def panel_title(outcomes: Outcomes, scenario_id: str, response: Any) -> str:
    return outcomes.scenario_labels[scenario_id] + ("" if pd.isna(response) else f", {response}")


def panel_rows(fits: pd.DataFrame) -> list[pd.DataFrame]:
    """The fits of each scenario and response."""
    return [rows for _, rows in fits.groupby(["scenario_id", "response"], observed=True, dropna=False)]


def tau_ticks(axes: Axes, taus: Sequence[float], most: int = MOST_TICKS) -> None:
    """Taus stand at 0, 1, 2, ..., since the tails would be crowded on their own scale."""
    step = math.ceil(len(taus) / most)
    axes.set_xticks(range(0, len(taus), step), [spell(tau).removeprefix("0") for tau in taus[::step]])
    axes.set_xlim(-0.5, len(taus) - 0.5)


def _columns(outcomes: Outcomes, parts: Sequence[pd.DataFrame]) -> int:
    """Give the fastest-changing key a column per value, so that the panels form the study's own grid."""
    keys = pd.concat([rows.iloc[:1] for rows in parts])
    for key in ("response", *outcomes.keys.scenario[::-1]):
        values = keys[key].nunique()
        if 2 <= values <= 4 and len(parts) % values == 0 and len(parts) <= 5 * values:
            return values
    return min(len(parts), 3 if len(parts) <= 9 else 4)


Series = Callable[[Axes, pd.DataFrame, Callable[[Any], np.ndarray], dict[str, Any]], None]


def _draw(outcomes: Outcomes, parts: Sequence[pd.DataFrame], scale: Scale, series: Series) -> Figure:
    everything = pd.concat(parts)
    taus = np.unique(everything["tau"])
    measured = everything[everything[scale.metric].notna()]
    methods = list(measured["method_id"].drop_duplicates().sort_values())
    columns = _columns(outcomes, parts)
    figure, all_axes = panels(len(parts), columns, (3.0, 2.1, 1.8, 1.5)[columns - 1], sharey=scale.share)
    for axes, rows in zip(all_axes, parts, strict=True):
        for method, own in rows[rows[scale.metric].notna()].groupby("method_id", observed=True):
            shift = ((methods.index(method) + 0.5) / len(methods) - 0.5) * min(_SLOT, 0.16 * len(methods))
            series(
                axes,
                own,
                lambda tau, shift=shift: np.searchsorted(taus, tau) + shift,
                method_style(outcomes, method),
            )
        title = panel_title(outcomes, rows["scenario_id"].iloc[0], rows["response"].iloc[0])
        axes.set_title(textwrap.fill(title, 100 // columns))
        tau_ticks(axes, taus.tolist(), 30 // columns)
        _finish_scale(axes, scale, numbers_of(rows[scale.metric]))
    if scale.share:
        low, high = all_axes[0].get_ylim()
        margin = 0.03 * (high - low)
        all_axes[0].set_ylim(max(low, -margin), min(high, 1 + margin))
    figure.supxlabel("quantile level τ")
    figure.supylabel(scale.label)
    if methods:
        method_legend(figure, outcomes, methods)
    return figure


def _finish_scale(axes: Axes, scale: Scale, values: np.ndarray) -> None:
    axes.grid(axis="y")
    if scale.guide is not None:
        axes.axhline(scale.guide, **GUIDE)
    values = values[np.isfinite(values)]
    if scale.log and len(values) and values.min() > 0 and values.max() > 20 * values.min():
        axes.set_yscale("log")
        plain_log_ticks(axes.yaxis)
    else:
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))


def draw_means(outcomes: Outcomes, parts: Sequence[pd.DataFrame], scale: Scale) -> Figure:
    """Means over replications, with their 95% Monte Carlo intervals."""

    def means(rows: pd.DataFrame) -> pd.DataFrame:
        groups = Groups(
            rows,
            outcomes.keys,
            [*dict.fromkeys(["scenario_id", "method_id", "response", *outcomes.keys.cell])],
        )
        return groups.labels.join(groups.mean(scale.metric))

    def series(axes: Axes, rows: pd.DataFrame, place: Callable, style: dict[str, Any]) -> None:
        at, mean, half = place(rows["tau"]), rows[scale.metric], NORMAL_975 * rows[f"{scale.metric}_mcse"]
        axes.plot(at, mean, **style, linewidth=0.9)
        lowest = (mean - half).clip(lower=mean / 3) if scale.log else mean - half  # a log axis has no zero
        axes.vlines(at, lowest, mean + half, color=style["color"], linewidth=0.6)

    return _draw(outcomes, [means(rows) for rows in parts], scale, series)


def draw_distributions(outcomes: Outcomes, parts: Sequence[pd.DataFrame], scale: Scale) -> Figure:
    """The spread over replications: the median, the middle half, and the middle 90%."""

    def series(axes: Axes, rows: pd.DataFrame, place: Callable, style: dict[str, Any]) -> None:
        by_tau = pd.Series(numbers_of(rows[scale.metric])).groupby(rows["tau"].to_numpy())
        quantiles = by_tau.quantile([0.05, 0.25, 0.5, 0.75, 0.95]).unstack()
        at, (lowest, low, median, high, highest) = place(quantiles.index), quantiles.to_numpy().T
        axes.vlines(at, lowest, highest, color=style["color"], linewidth=0.5)
        axes.vlines(at, low, high, color=style["color"], linewidth=1.9)
        axes.plot(at, median, **style | {"linestyle": ""}, markerfacecolor="white", markeredgewidth=0.7)

    return _draw(outcomes, parts, scale, series)


MEANS_KEY = "Means over replications; bars are 95% Monte Carlo intervals."
DISTRIBUTIONS_KEY = "Over replications: the median, the middle half (thick) and the middle 90% (thin)."
