"""Effects of regions and of groups."""

from collections.abc import Sequence

import numpy as np
import shapely
from matplotlib.axes import Axes
from matplotlib.collections import Collection, LineCollection, PathCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.path import Path
from matplotlib.ticker import MaxNLocator

from qsim.records.dataset import RegionMap
from qsim.records.fit import Estimate
from qsim.report.fit.layout import layout
from qsim.report.fit.views import View, effect_label, one_scale, view_panels
from qsim.report.style import COLOURS, DIVERGING, GUIDE
from qsim.terms.base import Term

MOST_NAMED_LEVELS = 60


def map_figure(views: Sequence[View], name: str) -> Figure:
    """A choropleth map, or a diagram of the neighbours where the map has no outlines."""
    figure, axes = view_panels(views, 2.4)
    terms, effects = _effects(views, name)
    limit = max(np.abs(effect.estimate).max() for effect in effects) or 1.0
    for view, axis, effect in zip(views, axes, effects, strict=True):
        regions = view.result.data.maps[terms[0].columns[0]]
        draw = _draw_outlines if regions.outlines else _draw_graph
        shapes = draw(axis, regions, effect)
        shapes.set(array=effect.estimate, cmap=DIVERGING, norm=Normalize(-limit, limit))
        axis.set_aspect("equal")
        axis.set_axis_off()
    figure.colorbar(
        shapes, ax=axes, label=effect_label(views), ticks=MaxNLocator(6), fraction=0.03, shrink=0.8
    )
    return figure


def _effects(views: Sequence[View], name: str) -> tuple[list[Term], list[Estimate]]:
    """Each view's term of this name, and its effect on each level."""
    terms = [term for view in views if (term := view.term(name))]
    return terms, [view.levels(term) for view, term in zip(views, terms, strict=True)]


def _excludes_zero(effect: Estimate) -> np.ndarray:
    if effect.lower is None or effect.upper is None:
        return np.zeros(len(effect.estimate), dtype=bool)
    return (effect.lower > 0) | (effect.upper < 0)


def _draw_outlines(axis: Axes, regions: RegionMap, effect: Estimate) -> Collection:
    assert regions.outlines is not None
    shapes = PathCollection(
        [_region_path(rings) for rings in regions.outlines],
        edgecolors="0.35",
        linewidths=min(0.4, 3 / np.sqrt(len(regions.names))),
    )
    axis.add_collection(shapes, autolim=False)
    axis.update_datalim(np.vstack([ring for rings in regions.outlines for ring in rings]))
    axis.autoscale_view()
    if regions.centroids is not None:
        size = min(6, 600 / len(regions.names))
        x, y = regions.centroids[_excludes_zero(effect)].T
        axis.scatter(x, y, size, "k", edgecolors="w", linewidths=0.2)
    return shapes


def _region_path(rings: Sequence[np.ndarray]) -> Path:
    """matplotlib leaves a hole unpainted only if it winds the other way than the ring around it."""
    polygons = np.array([shapely.Polygon(ring) for ring in rings])
    inner, outer = shapely.STRtree(polygons).query(polygons, predicate="within")
    is_hole = np.bincount(inner[inner != outer], minlength=len(rings)) % 2 == 1
    backwards = shapely.is_ccw(shapely.get_exterior_ring(polygons)) == is_hole
    wound = (ring[::-1] if flip else ring for ring, flip in zip(rings, backwards, strict=True))
    return Path.make_compound_path(*(Path(ring, closed=True) for ring in wound))


def _draw_graph(axis: Axes, regions: RegionMap, effect: Estimate) -> Collection:
    points = layout(regions) if regions.centroids is None else regions.centroids
    axis.add_collection(LineCollection(list(points[regions.edges]), colors="0.8", linewidths=0.4, zorder=1))
    size = min(45, 2_000 / len(points))
    rims = np.where(_excludes_zero(effect), size / 35, size / 250).tolist()
    return axis.scatter(
        points[:, 0], points[:, 1], size, effect.estimate, edgecolors="k", linewidths=rims, zorder=2
    )


def levels_figure(views: Sequence[View], name: str) -> Figure:
    """The effect of each group or region with its interval, ranked by their mean over the panels."""
    terms, effects = _effects(views, name)
    labels = [getattr(term, "levels", None) or getattr(term, "regions", ()) for term in terms]
    totals: dict[str, float] = {}
    for names, effect in zip(labels, effects, strict=True):
        for level, value in zip(names, effect.estimate, strict=True):
            totals[level] = totals.get(level, 0.0) + value
    rank = {level: position for position, level in enumerate(sorted(totals, key=totals.__getitem__))}
    named = len(rank) <= MOST_NAMED_LEVELS
    figure, axes = view_panels(
        views, 0.6 + 0.085 * len(rank) if named else 2.5, sharex=one_scale(views), sharey=True
    )
    for axis, names, effect in zip(axes, labels, effects, strict=True):
        heights = [rank[level] for level in names]
        axis.axvline(0, **GUIDE)
        if effect.lower is not None and effect.upper is not None:
            axis.hlines(
                heights, effect.lower, effect.upper, color=COLOURS[5], linewidth=0.8 if named else 0.3
            )
        axis.plot(effect.estimate, heights, "o", color=COLOURS[0], markersize=2.2 if named else 0.8)
        axis.set_ymargin(0.02 if len(rank) > 20 else 0.1)
    if named:
        axes[0].set_yticks(range(len(rank)), [level[:30] for level in rank])
        for axis in axes:
            axis.tick_params(axis="y", labelsize=5.5)
    figure.supxlabel(effect_label(views) + "".join(f", per unit of {by}" for by in terms[0].columns[1:]))
    figure.supylabel(terms[0].columns[0] + ("" if named else ", by rank"))
    return figure
