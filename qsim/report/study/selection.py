"""Which effects each method selects."""

import textwrap
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from qsim.report.labels import natural_order
from qsim.report.outcomes import Outcomes
from qsim.report.study.looks import methods_in, tau_ticks
from qsim.report.style import dress_heat_map, panels

MOST_EFFECTS = 60
_ROW_HEIGHT = 0.125


def selection_shares(outcomes: Outcomes) -> pd.DataFrame:
    """Means per cell and effect. Where a method has no `inclusion`, the share `selected` stands in."""
    values = ["informative", "selected", "inclusion"]
    rows = outcomes.keep(outcomes.read("effects", ["parameter", "effect", *values]))
    rows = rows.assign(effect=natural_order(rows["effect"]))
    keys = ["scenario_id", "response", "parameter", "method_id", "tau", "effect"]
    shares = rows.groupby(keys, observed=True, dropna=False)[values].mean().astype(float).reset_index()
    shares = shares[shares["selected"].notna()]
    return shares.assign(inclusion=shares["inclusion"].fillna(shares["selected"]))


def _shown_effects(shares: pd.DataFrame) -> list[str]:
    """All effects, or of very many the informative ones and those selected most."""
    weight = shares.groupby("effect", observed=True)[["informative", "selected"]].max().sum(axis=1)
    return list(weight.nlargest(MOST_EFFECTS).sort_index().index)


def _heat_map(axes: Axes, values: np.ndarray, texts: Sequence[Sequence[str]] = ()) -> None:
    edges = (np.arange(size + 1) - 0.5 for size in values.shape[::-1])
    axes.pcolormesh(*edges, values, vmin=0, vmax=1, cmap="Blues", edgecolors="white", linewidth=0.3)
    dress_heat_map(axes, values, texts)


def _grid(
    rows: pd.DataFrame, values: str, effects: Sequence[str], across: str, columns: Sequence
) -> np.ndarray:
    grid = rows.groupby(["effect", across], observed=True)[values].mean().unstack()
    return grid.reindex(index=effects, columns=columns).to_numpy()


def _finish(figure: Figure, all_axes: Sequence[Axes], effects: Sequence[str], label: str) -> Figure:
    for axes in all_axes:
        axes.set(yticks=[], ylim=(len(effects) - 0.5, -0.5))
    all_axes[0].set_yticks(range(len(effects)), [name[:40] for name in effects])
    shrink = min(1, 2 / _height(effects))
    figure.colorbar(all_axes[0].collections[0], ax=all_axes, label=label, shrink=shrink, pad=0.02, aspect=18)
    return figure


def _height(effects: Sequence[str]) -> float:
    return max(1.2, _ROW_HEIGHT * len(effects))


def draw_inclusion(outcomes: Outcomes, shares: pd.DataFrame) -> Figure:
    """Heat maps of effect by tau: the truth, then each method."""
    effects, taus = _shown_effects(shares), np.unique(shares["tau"]).tolist()
    grids = [("truth", shares, "informative")]
    for method, rows in shares.groupby("method_id", observed=True):
        grids.append((outcomes.method_labels[method], rows, "inclusion"))
    figure, all_axes = panels(len(grids), len(grids), _height(effects))
    for axes, (title, rows, values) in zip(all_axes, grids, strict=True):
        _heat_map(axes, _grid(rows, values, effects, "tau", taus))
        axes.set_title(textwrap.fill(title, max(10, 76 // len(grids))))
        tau_ticks(axes, taus, max(2, 28 // len(grids)))
        axes.tick_params(axis="x", labelsize=6)
    figure.supxlabel("quantile level τ")
    return _finish(figure, all_axes, effects, "inclusion")


def draw_frequencies(outcomes: Outcomes, shares: pd.DataFrame) -> Figure:
    """For one tau, heat maps of effect by method with their percentages: one for each parameter."""
    effects = _shown_effects(shares)
    parts = list(shares.groupby("parameter", observed=True, dropna=False))
    widths = [len(methods_in(rows)) for _, rows in parts]
    figure, all_axes = panels(len(parts), len(parts), _height(effects), 1.0, width_ratios=widths)
    for axes, (parameter, rows) in zip(all_axes, parts, strict=True):
        methods = methods_in(rows)
        values = _grid(rows, "selected", effects, "method_id", methods)
        _heat_map(axes, values, [[f"{share:.0%}" if share > 0 else "" for share in row] for row in values])
        labels = [textwrap.fill(outcomes.method_labels[method], 26) for method in methods]
        axes.set_xticks(range(len(methods)), labels, rotation=35, ha="right", rotation_mode="anchor")
        axes.set_title("quantile" if pd.isna(parameter) else parameter)
    return _finish(figure, all_axes, effects, "share of replications selected")
