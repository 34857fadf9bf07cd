"""Each covariate's true effect, with the mean fit and the spread of the fits around it."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from qsim.report.curves import Curve, curves_of, true_curves
from qsim.report.labels import natural_order
from qsim.report.outcomes import Outcomes
from qsim.report.study.looks import method_legend, method_style, methods_in
from qsim.report.style import dodge, panels, unjoined

Bands = Sequence[np.ndarray]  # for each method: the lower quantile, the mean and the upper quantile
Styles = Sequence[dict[str, Any]]

MOST_CURVES = 20
_NAMED_LEVELS = 10
_STEPS = [1, 2, 5, 10]
_TRUTH: dict[str, Any] = {"color": "black", "linestyle": "--", "linewidth": 0.9, "zorder": 4}

BAND_KEY = (
    "Lines are means over replications, and bands run from the 5% to the 95% quantile of the fits. "
    "All effects are centred."
)


def curve_bands(
    outcomes: Outcomes, scenarios: Sequence[str], taus: Sequence[float], methods: Sequence[str]
) -> pd.DataFrame:
    """Per cell and covariate: its `curve`, and the `band` of lower quantile, mean and upper quantile."""
    where = {"scenario_id": list(scenarios), "tau": list(taus), "method_id": list(methods)}
    rows = outcomes.keep(outcomes.read("estimates", ["parameter", "covariate", "estimate"], where))
    rows = rows[rows["estimate"].notna()].assign(covariate=natural_order(rows["covariate"]))
    keys = ["scenario_id", "response", "parameter", "tau", "covariate", "method_id"]
    groups = rows.groupby(keys, observed=True, dropna=False)["estimate"]
    bands = groups.size().reset_index()[keys]
    bands["band"] = pd.Series([_band(np.stack(fits.to_list())) for _, fits in groups], dtype=object)
    bands["curve"] = pd.Series(curves_of(bands, true_curves(outcomes)), dtype=object)
    return bands[bands["curve"].notna()]


def _band(fits: np.ndarray) -> np.ndarray:
    lower, upper = np.quantile(fits, [0.05, 0.95], axis=0)
    return np.array([lower, fits.mean(axis=0), upper])


def _largest(bands: pd.DataFrame) -> pd.DataFrame:
    sizes = pd.Series([band[1].std() for band in bands["band"]], bands.index)
    kept = sizes.groupby(bands["covariate"], observed=True).max().nlargest(MOST_CURVES).index
    return bands[bands["covariate"].isin(kept)]


def draw_curves(outcomes: Outcomes, bands: pd.DataFrame, label: str = "effect") -> Figure:
    """A panel per covariate, all on one scale so that their sizes compare."""
    parts = list(_largest(bands).groupby("covariate", observed=True))
    parts.sort(key=lambda part: part[1]["curve"].iloc[0].kind != "curve")
    columns = 5 if len(parts) > 16 else 4 if len(parts) > 6 or len(parts) == 4 else 3
    figure, all_axes = panels(len(parts), columns, 2.4 if len(parts) < 3 else 1.45, 0.5, sharey=True)
    has_truth = False
    for axes, (covariate, rows) in zip(all_axes, parts, strict=True):
        curve = next((one for one in rows["curve"] if one.truth is not None), rows["curve"].iloc[0])
        has_truth |= curve.truth is not None
        styles = [method_style(outcomes, method) for method in rows["method_id"]]
        name = str(covariate)
        if curve.kind == "curve":
            _draw_line(axes, curve, list(rows["band"]), styles)
        elif curve.points <= _NAMED_LEVELS:
            _draw_levels(axes, curve, list(rows["band"]), styles)
        else:
            _draw_ranked(axes, curve, list(rows["band"]), styles)
            name += ", ranked"
        axes.set_xlabel(textwrap.fill(name, 100 // columns), labelpad=1)
    all_axes[0].yaxis.set_major_locator(MaxNLocator(5, steps=_STEPS))
    figure.supylabel(textwrap.fill(label, int(14 * figure.get_figheight())))
    truth = {"truth": Line2D([], [], **_TRUTH)} if has_truth else {}
    method_legend(figure, outcomes, methods_in(bands), **truth)
    return figure


def _draw_bands(axes: Axes, at: Any, bands: Bands, styles: Styles) -> None:
    for position, ((lower, mean, upper), style) in enumerate(zip(bands, styles, strict=True)):
        axes.fill_between(at, lower, upper, color=style["color"], alpha=0.2, linewidth=0)
        axes.plot(at, mean, **style, linewidth=0.9, markersize=2.4, markevery=((position + 1) * 0.08, 0.5))
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=_STEPS))


def _draw_line(axes: Axes, curve: Curve, bands: Bands, styles: Styles) -> None:
    _draw_bands(axes, curve.grid, bands, styles)
    if curve.grid is not None and curve.truth is not None:
        axes.plot(curve.grid, curve.truth, **_TRUTH)


def _draw_ranked(axes: Axes, curve: Curve, bands: Bands, styles: Styles) -> None:
    """Many regions or groups, from the lowest effect to the highest."""
    varies = curve.truth is not None and np.ptp(curve.truth) > 0
    order = np.argsort(curve.truth if curve.truth is not None and varies else bands[0][1])
    ranks = np.arange(1, len(order) + 1)
    ranked = curve._replace(grid=ranks, truth=None if curve.truth is None else curve.truth[order])
    _draw_line(axes, ranked, [band[:, order] for band in bands], styles)


def _draw_levels(axes: Axes, curve: Curve, bands: Bands, styles: Styles) -> None:
    at = np.arange(curve.points)
    for position, ((lower, mean, upper), style) in enumerate(zip(bands, styles, strict=True)):
        shifted = at + dodge(position, len(bands))
        axes.vlines(shifted, lower, upper, color=style["color"])
        axes.plot(shifted, mean, **unjoined(style))
    if curve.truth is not None:
        axes.hlines(curve.truth, at - 0.4, at + 0.4, **_TRUTH)
    assert curve.labels is not None
    names = [str(name)[:14] for name in curve.labels]
    axes.set_xticks(at, names, rotation=90 if sum(map(len, names)) > 14 else 0)
