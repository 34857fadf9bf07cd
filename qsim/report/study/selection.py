"""Which effects each method selects."""

import math
import textwrap
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from qsim.report.measures import natural_order
from qsim.report.outcomes import Outcomes
from qsim.report.study.charts import dodge, method_legend, method_style, methods_in, tau_ticks, unjoined
from qsim.report.style import panels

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


def _effect_ticks(axes: Sequence, effects: Sequence[str]) -> None:
    for position, one in enumerate(axes):
        # Ticks are the dearest part of a figure, so only the first panel has any.
        names = [
            textwrap.shorten(name, 40, placeholder="…") if " " in name else name[:40] for name in effects
        ]
        one.set_yticks(*((range(len(effects)), names) if position == 0 else ([], [])))
        one.set_ylim(len(effects) - 0.5, -0.5)
        one.tick_params(axis="y", length=0)


def draw_inclusion(outcomes: Outcomes, shares: pd.DataFrame) -> Figure:
    """Heat maps of effect by tau: the truth, then each method."""
    effects, taus = _shown_effects(shares), np.unique(shares["tau"]).tolist()
    grids = [("truth", shares, "informative")] if shares["informative"].notna().any() else []
    for method, rows in shares.groupby("method_id", observed=True):
        grids.append((outcomes.method_labels[method], rows, "inclusion"))
    height = max(1.2, _ROW_HEIGHT * len(effects))
    figure, all_axes = panels(len(grids), len(grids), height)
    for axes, (title, rows, column) in zip(all_axes, grids, strict=True):
        grid = rows.groupby(["effect", "tau"], observed=True)[column].mean().unstack()
        edges = np.arange(len(taus) + 1) - 0.5, np.arange(len(effects) + 1) - 0.5
        values = grid.reindex(index=effects, columns=taus).to_numpy()
        mesh = axes.pcolormesh(
            *edges, values, vmin=0, vmax=1, cmap="Blues", edgecolors="white", linewidth=0.3
        )
        axes.set_title(textwrap.fill(title, max(10, 76 // len(grids))))
        tau_ticks(axes, taus, max(2, 28 // len(grids)))
        axes.tick_params(axis="x", length=0, labelsize=6)
        axes.spines[:].set_visible(False)
    _effect_ticks(all_axes, effects)
    figure.colorbar(mesh, ax=all_axes, label="inclusion", shrink=min(1, 2 / height), pad=0.02, aspect=18)
    figure.supxlabel("quantile level τ")
    return figure


def draw_frequencies(outcomes: Outcomes, shares: pd.DataFrame) -> Figure:
    """A dot per effect and method, for one tau, with a panel for each parameter."""
    effects = _shown_effects(shares)
    methods = methods_in(shares)
    parts = list(shares.groupby("parameter", observed=True, dropna=False))
    row_height = _ROW_HEIGHT * math.sqrt(len(methods) if len(effects) < 25 else 1)
    figure, all_axes = panels(len(parts), len(parts), max(1.2, row_height * len(effects)))
    for axes, (parameter, rows) in zip(all_axes, parts, strict=True):
        axes.hlines(range(len(effects)), 0, 1, color="0.92", linewidth=0.6, zorder=0)
        for method, own in rows.groupby("method_id", observed=True):
            shift = dodge(methods.index(method), len(methods))
            values = own.set_index("effect")["selected"].reindex(effects)
            axes.plot(values, np.arange(len(effects)) + shift, **unjoined(method_style(outcomes, method)))
        axes.set(xlim=(-0.03, 1.03), title="quantile" if pd.isna(parameter) else parameter)
    _effect_ticks(all_axes, effects)
    figure.supxlabel("share of replications in which the effect was selected")
    method_legend(figure, outcomes, methods)
    return figure
