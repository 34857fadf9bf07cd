"""What a study on resamples of a real file adds: model sizes, odds ratios, Q-Q plots and paired tests."""

from functools import partial

import numpy as np
import pandas as pd

from qsim.report.curves import true_curves
from qsim.report.outcomes import Outcomes
from qsim.report.page import Block, Picture
from qsim.report.statistics import Groups
from qsim.report.study.details import few_taus
from qsim.report.study.looks import panel_title
from qsim.report.study.odds_ratios import odds_ratio_blocks
from qsim.report.study.paired_tests import wilcoxon_tables
from qsim.report.study.quantile_plots import draw_quantile_plots
from qsim.report.tables import Table, with_error

_KINDS = {"lin": "linear", "sm": "smooth"}


def blocks(outcomes: Outcomes) -> list[Block]:
    curves = true_curves(outcomes)
    responses = {
        (key.scenario_id, key.response): curve.grid
        for key, curve in curves.items()
        if curve.kind == "response"
    }
    fits = outcomes.fits[outcomes.fits["scenario_id"].isin([scenario for scenario, _ in responses])]
    if fits.empty:
        return []
    found: list[Block] = [
        "These scenarios resample one file. Their Monte Carlo errors measure the noise of resampling, not "
        "how a new file would differ."
    ]
    for (scenario, response), values in responses.items():
        if values is not None and (fits["scenario_id"] == scenario).any():
            title = panel_title(outcomes, scenario, response)
            caption = f"Q-Q plots of the response, without covariates: {title}."
            found.append(Picture(f"qq-{title}", caption, partial(draw_quantile_plots, values)))
    if outcomes.has("n_selected"):
        counts = count_effects(outcomes)
        found.append(size_table(outcomes, counts[counts["scenario_id"].isin(fits["scenario_id"].unique())]))
    return [*found, *odds_ratio_blocks(outcomes, fits, curves), *wilcoxon_tables(outcomes, few_taus(fits))]


def count_effects(outcomes: Outcomes) -> pd.DataFrame:
    """Per fit and parameter, how many linear, smooth and other effects were selected."""
    rows = outcomes.keep(outcomes.read("effects", ["parameter", "effect", "selected"]))
    rows = rows[rows["selected"].notna()]
    kind = rows["effect"].map(lambda name: _KINDS.get(name.partition("(")[0], "other")).astype(object)
    counts = pd.DataFrame(
        {name: (kind == name) & rows["selected"].astype(bool) for name in (*_KINDS.values(), "other")}
    )
    keys = dict.fromkeys(
        ["scenario_id", "method_id", "response", *outcomes.keys.cell, "parameter", "replication"]
    )
    return counts.groupby([rows[key] for key in keys], observed=True, dropna=False).sum().reset_index()


def size_table(outcomes: Outcomes, counts: pd.DataFrame) -> Table:
    keys = outcomes.keys.split_by("parameter")
    groups = Groups(counts, keys, list(dict.fromkeys(["scenario_id", "method_id", "response", *keys.cell])))
    labels = groups.labels
    columns = {
        "scenario": [
            panel_title(outcomes, *key) for key in zip(labels["scenario_id"], labels["response"], strict=True)
        ],
        "method": [outcomes.method_labels[method] for method in labels["method_id"]],
        "tau": labels["tau"],
        "parameter": labels["parameter"].astype(object).fillna("quantile"),
        "fits": np.bincount(groups.group),
    }
    for kind in (*_KINDS.values(), "other"):
        result = groups.mean(kind)
        columns[kind] = list(map(with_error, result[kind], result[f"{kind}_mcse"]))
    rows = list(zip(*columns.values(), strict=True))
    return Table(list(columns), rows, "Number of selected effects", "Mean (Monte Carlo standard error).")
