"""The course of the computation: a sampler's chains, and the tuning of boosting."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from qsim.report.fit.views import View, view_panels
from qsim.report.style import COLOURS, GUIDE, legend_above, panels

TRACED = 3
MOST_POINTS = 500  # per chain


def trace_figure(views: Sequence[View]) -> Figure:
    """A column for each view, with the scale and the quantities whose chains mix worst."""
    columns = [_traced(view) for view in views]
    rows = max(map(len, columns))
    figure, axes = panels(rows * len(views), len(views), 1.15)
    for position, (view, traced) in enumerate(zip(views, columns, strict=True)):
        for axis, (name, chains) in zip(axes[position :: len(views)], traced.items(), strict=False):
            step = math.ceil(chains.shape[1] / MOST_POINTS)
            axis.plot(np.arange(0, chains.shape[1], step), chains[:, ::step].T, linewidth=0.35, alpha=0.8)
            axis.set_title(f"{view.level}\n{name[: 100 // len(views)]}", size=7)
    figure.supxlabel("kept draw")
    if 1 < len(lines := axes[0].get_lines()) <= len(COLOURS):
        legend_above(figure, lines, [f"chain {number + 1}" for number in range(len(lines))])
        for line in figure.legends[0].get_lines():
            line.set_linewidth(1.5)
    return figure


def _traced(view: View) -> dict[str, np.ndarray]:
    draws = view.result.draws(view.fit.setting.tau, view.fit.response)
    scale = {"sigma": draws.pop("sigma")} if "sigma" in draws else {}
    # Only a term's centred size is identified, not its single coefficients.
    scalars: dict[str, np.ndarray] = {}
    for name, values in draws.items():
        scalars |= {name: values} if values.ndim == 2 else {f"size of {name}": values.std(axis=2)}
    worst = sorted(scalars, key=lambda name: -_stickiness(scalars[name]))[:TRACED]
    return scale | {name: scalars[name] for name in worst}


def _stickiness(chains: np.ndarray) -> float:
    """The autocorrelation at lag one about the common mean, which chains that disagree also raise."""
    centred = chains - chains.mean()
    return float(np.sum(centred[:, 1:] * centred[:, :-1]) / (np.sum(centred**2) or 1.0))


def tuning_figure(views: Sequence[View]) -> Figure:
    """The out-of-bag loss along the path. Each fold is shifted to meet the mean where the path stopped."""
    figure, axes = view_panels(views)
    for view, axis in zip(views, axes, strict=True):
        steps, mean = view.fit.arrays["iterations"], view.fit.arrays["out_of_bag_loss"]
        folds = view.fit.arrays.get("fold_losses", mean[None])
        best, shown = mean.argmin(), steps > 0
        axis.plot(steps[shown], (folds - folds[:, [best]] + mean[best]).T[shown], color="0.8", linewidth=0.4)
        axis.plot(steps[shown], mean[shown], color=COLOURS[0])
        axis.axvline(max(view.fit.diagnostics["mstop"], 1), **GUIDE | {"zorder": 3})
        axis.set(xscale="log", title="" if view.parameter else view.title)
        axis.xaxis.set_major_formatter(EngFormatter(sep=""))
        axis.minorticks_off()
    figure.supxlabel("iterations")
    figure.supylabel("out-of-bag loss")
    return figure
