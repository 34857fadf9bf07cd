"""Curves and surfaces."""

import math
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from qsim.numerics.intervals import simultaneous_band, summarise_rows
from qsim.records.dataset import Covariates
from qsim.records.fit import INTERVAL_LEVEL
from qsim.report.fit.views import View, effect_label, one_scale, view_panels
from qsim.report.style import COLOURS, DIVERGING, GUIDE, legend_above, panels

CURVE_POINTS = 120
SURFACE_POINTS = 40
SHOWN_ROWS = 1_500


def curve_figure(views: Sequence[View], column: str) -> Figure:
    figure, axes = view_panels(views, sharex=True, sharey=one_scale(views))
    for view, axis in zip(views, axes, strict=True):
        _draw_curve(axis, view, column)
    figure.supxlabel(column)
    figure.supylabel(effect_label(views))
    _band_legend(figure, axes)
    return figure


def overview_figure(views: Sequence[View], columns: Sequence[str]) -> Figure:
    """All curves at once: a row for each covariate."""
    alone = len(views) == 1  # then the curves stand side by side
    sharey = "row" if one_scale(views) and not alone else False
    figure, axes = panels(len(columns) * len(views), None if alone else len(views), 1.6, sharey=sharey)
    for axis, (column, view) in zip(axes, product(columns, views), strict=True):
        if view.has_curve(column):
            _draw_curve(axis, view, column)
        else:
            axis.set_axis_off()
        axis.set(xlabel=column, title=view.title if alone or column == columns[0] else "")
    figure.supylabel(effect_label(views))
    _band_legend(figure, axes)
    return figure


def _draw_curve(axis: Axes, view: View, column: str) -> None:
    values = view.result.data.covariates[column]
    grid = np.linspace(values.min(), values.max(), CURVE_POINTS)
    # Centring over the data, which these quantiles stand for, keeps a sparse end from widening all the band.
    typical = np.quantile(values, (np.arange(200) + 0.5) / 200, method="nearest")
    estimate, deviations = view.effect([column], Covariates({column: np.r_[grid, typical]}))
    estimate = estimate[:CURVE_POINTS] - estimate[CURVE_POINTS:].mean()
    if deviations is not None:
        deviations = deviations[:CURVE_POINTS] - deviations[CURVE_POINTS:].mean(axis=0)
        lower, upper = estimate + summarise_rows(deviations, INTERVAL_LEVEL)[1:]
        half = simultaneous_band(deviations, INTERVAL_LEVEL)
        band: dict[str, Any] = {"color": COLOURS[0], "linewidth": 0}
        axis.fill_between(
            grid, estimate - half, estimate + half, alpha=0.15, label="95% simultaneous", **band
        )
        axis.fill_between(grid, lower, upper, alpha=0.3, label="95% pointwise", **band)
    axis.axhline(0, **GUIDE)
    axis.plot(grid, estimate, color=COLOURS[0], label="estimate")
    rug = np.unique(np.r_[typical, grid[[0, -1]]])
    axis.vlines(rug, 0, 0.025, transform=axis.get_xaxis_transform(), color="0.3", linewidth=0.3)


def _band_legend(figure: Figure, axes: Sequence[Axes]) -> None:
    handles, labels = max((axis.get_legend_handles_labels() for axis in axes), key=lambda pair: len(pair[0]))
    if len(handles) > 1:
        legend_above(figure, handles[::-1], labels[::-1])


def surface_figure(views: Sequence[View], columns: Sequence[str]) -> Figure:
    figure, axes = view_panels(views, 2.1, sharex=True, sharey=True)
    surfaces = [_surface(view, columns) for view in views]
    limit = max(np.abs(height).max() for *_, height in surfaces) or 1.0
    for view, axis, (first, second, height) in zip(views, axes, surfaces, strict=True):
        filled = axis.contourf(first, second, height, np.linspace(-limit, limit, 22), cmap=DIVERGING)
        step = math.ceil(view.result.data.rows / SHOWN_ROWS)
        x, z = (view.result.data.covariates[column][::step] for column in columns)
        axis.scatter(x, z, s=0.8, color="0.15", alpha=0.35, linewidths=0)
    figure.colorbar(filled, ax=axes, label=effect_label(views), ticks=MaxNLocator(6), fraction=0.04)
    figure.supxlabel(columns[0])
    figure.supylabel(columns[1])
    return figure


def _surface(view: View, columns: Sequence[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    values = (view.result.data.covariates[column] for column in columns)
    first, second = np.meshgrid(*(np.linspace(part.min(), part.max(), SURFACE_POINTS) for part in values))
    height, _ = view.effect(columns, Covariates({columns[0]: first.ravel(), columns[1]: second.ravel()}))
    return first, second, height.reshape(first.shape)
