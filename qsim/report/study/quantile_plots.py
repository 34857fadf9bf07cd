"""Q-Q plots of a response under each law that could model it."""

import textwrap

import numpy as np
from matplotlib.figure import Figure
from scipy import special

from qsim.families import beta
from qsim.families.transforms import TRANSFORMS
from qsim.report.style import COLOURS, GUIDE, panels

MOST_QQ_POINTS = 1000


def quantile_pairs(response: np.ndarray) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Fitted against observed quantiles, for each law and transformation that the response allows."""
    observed = np.sort(response)
    rows = len(observed)
    shown = np.unique(np.linspace(0, rows - 1, MOST_QQ_POINTS).round().astype(int))
    levels = (shown + 0.5) / rows

    def normal(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return values.mean() + values.std(ddof=1) * special.ndtri(levels), values[shown]

    pairs = {"normal, raw": normal(observed)}
    if 0 <= observed[0] < observed[-1] <= 1:
        if observed[0] == 0 or observed[-1] == 1:
            observed = beta.squeeze(observed, rows)
        mean, precision = beta.constant_fit(observed)
        pairs["normal, arcsine-root"] = normal(TRANSFORMS["arcsine"].forward(observed))
        pairs["normal, logit"] = normal(TRANSFORMS["logit"].forward(observed))
        pairs["beta, raw"] = (
            special.betaincinv(mean * precision, (1 - mean) * precision, levels),
            observed[shown],
        )
    return pairs


def draw_quantile_plots(response: np.ndarray) -> Figure:
    pairs = quantile_pairs(response)
    figure, all_axes = panels(len(pairs), 4, 1.7 if len(pairs) > 1 else 3, 0.4)
    for axes, (title, (fitted, observed)) in zip(all_axes, pairs.items(), strict=True):
        axes.plot(fitted, observed, ".", color=COLOURS[0], markersize=2)
        axes.axline((fitted.mean(),) * 2, slope=1, **GUIDE)
        axes.set_title(textwrap.fill(title, 24))
    figure.supxlabel("quantile of the fitted law")
    figure.supylabel("observed quantile")
    return figure
