"""The linear effects of a logit model over resamples, as odds ratios."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from qsim.report.curves import Curve, CurveKey
from qsim.report.labels import natural_order
from qsim.report.outcomes import Outcomes
from qsim.report.page import Block, Picture
from qsim.report.study.details import titled_parts
from qsim.report.study.looks import method_legend, method_style, methods_in
from qsim.report.style import GUIDE, dodge, panels, plain_log_ticks, unjoined
from qsim.report.tables import Table

MOST_RATIOS = 30

_RATIO_KEY = (
    "Each is exp of the mean slope over resamples, with its 5% and 95% quantiles; a slope that was not "
    "selected counts as zero."
)


def odds_ratio_blocks(
    outcomes: Outcomes, fits: pd.DataFrame, curves: Mapping[CurveKey, Curve]
) -> Iterator[Block]:
    if not outcomes.has("logit_link"):
        return
    logit = fits[fits["logit_link"] == 1]
    cells = logit.sort_values("tau").drop_duplicates(["scenario_id", "method_id", "response"])["cell"]
    where = {"cell": list(cells), "parameter": "mean"}  # a mean's slopes are the same at every tau
    slopes = outcomes.keep(outcomes.read("estimates", ["covariate", "slope"], where)).dropna(subset="slope")
    for title, rows in titled_parts(outcomes, slopes):
        ratios = odds_ratios(rows)
        ratios = ratios[ratios.groupby("covariate", observed=True)["selected"].transform("max") > 0]
        if ratios.empty:
            continue
        scenario = rows["scenario_id"].iloc[0]
        own = {key.covariate: curve.grid for key, curve in curves.items() if key.scenario_id == scenario}
        ranges = pd.Series({name: np.ptp(grid) for name, grid in own.items() if grid is not None})
        picture = Picture(
            f"odds-ratios-{title}",
            f"Linear effects on the mean as odds ratios: {title}. {_RATIO_KEY} At most "
            f"{MOST_RATIOS} are shown, those selected most often. Low and high are the ends of a "
            "covariate's grid.",
            partial(draw_odds_ratios, outcomes, ratios, ranges),
        )
        if ratios["covariate"].isin(ranges.index).any():  # a product has no range
            yield picture
        ratios = ratios.assign(method_id=ratios["method_id"].map(outcomes.method_labels))
        header = ["covariate", "method", "odds ratio", "5%", "95%", "share selected"]
        lines = list(ratios.itertuples(index=False, name=None))
        yield Table(header, lines, f"Odds ratios per unit of each covariate: {title}", _RATIO_KEY)


def odds_ratios(slopes: pd.DataFrame) -> pd.DataFrame:
    """Per covariate and method, exp of the mean slope and of its 5% and 95% quantiles over resamples."""
    slopes = slopes.assign(covariate=natural_order(slopes["covariate"]))
    groups = slopes.groupby(["covariate", "method_id"], observed=True)["slope"]
    logs = {"ratio": groups.mean(), "lower": groups.quantile(0.05), "upper": groups.quantile(0.95)}
    selected = groups.agg(lambda values: (values != 0).mean())
    with np.errstate(over="ignore"):
        return np.exp(pd.DataFrame(logs)).assign(selected=selected).reset_index()


def draw_odds_ratios(outcomes: Outcomes, ratios: pd.DataFrame, ranges: pd.Series) -> Figure:
    """Odds ratios over each covariate's range, since those per unit do not compare between covariates."""
    with_range = ratios[ratios["covariate"].isin(ranges.index)]
    often = with_range.groupby("covariate", observed=True)["selected"].max()
    covariates = list(often.nlargest(MOST_RATIOS).sort_index().index)
    methods = methods_in(ratios)
    figure, (axes,) = panels(1, height=float(np.clip(0.075 * (1 + len(methods)) * len(covariates), 1.2, 7)))
    for position, method in enumerate(methods):
        own = ratios[ratios["method_id"] == method].set_index("covariate").reindex(covariates)
        ratio, lower, upper = (
            own[name].to_numpy() ** ranges[covariates].to_numpy() for name in ("ratio", "lower", "upper")
        )
        at = np.arange(len(covariates)) + dodge(position, len(methods))
        style = method_style(outcomes, method)
        axes.hlines(at, lower, upper, color=style["color"])
        axes.plot(ratio, at, **unjoined(style))
    axes.axvline(1, **GUIDE)
    axes.set_yticks(range(len(covariates)), [name[:40] for name in covariates])
    axes.set(
        xscale="log",
        ylim=(len(covariates) - 0.5, -0.5),
        xlabel="odds ratio, high against low value of the covariate",
    )
    plain_log_ticks(axes.xaxis)
    method_legend(figure, outcomes, methods)
    return figure
