"""The course of the computation: a sampler's chains, and the tuning of boosting."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from qsim.report.fit.views import View
from qsim.report.style import COLOURS, legend_above, panels

TRACED = 3
MOST_POINTS = 500  # per chain


def trace_figure(views: Sequence[View]) -> Figure:
    """A column for each view, with the scale and the quantities whose chains mix worst."""
    columns = [_traced(view) for view in views]
    rows = max(map(len, columns))
    figure, axes = panels(rows * len(views), len(views), 1.0)
    for position, (view, traced) in enumerate(zip(views, columns, strict=True)):
        for axis, (name, chains) in zip(axes[position :: len(views)], traced.items(), strict=False):
            step = -(-chains.shape[1] // MOST_POINTS)
            axis.plot(np.arange(0, chains.shape[1], step), chains[:, ::step].T, linewidth=0.35, alpha=0.8)
            axis.set_title(f"{view.level}: {name[:28]}", size=7)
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
    scalars = {
        name if values.ndim == 2 else f"size of {name}": values if values.ndim == 2 else values.std(axis=2)
        for name, values in draws.items()
    }
    worst = sorted(scalars, key=lambda name: -_stickiness(scalars[name]))[:TRACED]
    return scale | {name: scalars[name] for name in worst}


def _stickiness(chains: np.ndarray) -> float:
    """The autocorrelation at lag one about the common mean, which chains that disagree also raise."""
    centred = chains - chains.mean()
    return float(np.sum(centred[:, 1:] * centred[:, :-1]) / (np.sum(centred**2) or 1.0))
