"""Fitted curves and maps against their truth, over replications.

A full study stores some hundred megabytes of curves, so they are streamed twice: once for each curve's mean,
and once for every fit's distance from that mean and from the truth.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from qsim.report.outcomes import Outcomes
from qsim.report.statistics import first_rows, group_numbers

CURVE_KEYS = ["scenario_id", "tau", "response", "parameter", "covariate"]


class Curve(NamedTuple):
    """The points at which one covariate's effect is stored."""

    kind: str  # curve, levels or map
    grid: np.ndarray | None
    labels: np.ndarray | None
    truth: np.ndarray | None

    @property
    def points(self) -> int:
        return next((len(part) for part in (self.grid, self.labels) if part is not None), 0)


def _key(values: Any) -> tuple:
    return tuple(None if pd.isna(value) else value for value in values)


def true_curves(outcomes: Outcomes) -> dict[tuple, Curve]:
    """The stored grids and truth, by the values of `CURVE_KEYS`."""
    if "kind" not in outcomes.results.columns("truth"):
        return {}
    frame = outcomes.results.table("truth", [*CURVE_KEYS, *Curve._fields]).to_pandas()
    several = frame.groupby("scenario_id")["response"].transform("nunique") > 1
    frame["response"] = frame["response"].where(several)  # as in the other tables
    rows = frame.itertuples(index=False, name=None)
    return {_key(row[: len(CURVE_KEYS)]): Curve(*row[len(CURVE_KEYS) :]) for row in rows}


def curves_of(rows: pd.DataFrame, truth: dict[tuple, Curve]) -> list[Curve | None]:
    """Each row's curve, without a truth where that is on another scale than the fit.

    The truth of a mean is on a beta model's scale, so it holds only for methods that also fit a precision.
    """
    is_beta = rows["method_id"].isin(rows["method_id"][rows["parameter"] == "precision"])
    found = []
    for key, beta in zip(
        map(_key, rows[CURVE_KEYS].itertuples(index=False, name=None)), is_beta, strict=True
    ):
        curve = truth.get(key) or truth.get((*key[:3], None, key[4]))
        comparable = key in truth and (key[3] is None or beta)
        found.append(curve if comparable or not curve else curve._replace(truth=None))
    return found


class _Points(NamedTuple):
    """A batch of stored lists, laid end to end."""

    rows: slice
    parent: np.ndarray  # the row of each value, within the batch
    slot: np.ndarray  # its place among the points of all curves
    values: np.ndarray

    def row_means(self, values: np.ndarray) -> np.ndarray:
        size = self.rows.stop - self.rows.start
        with np.errstate(invalid="ignore"):
            return np.bincount(self.parent, values, size) / np.bincount(self.parent, minlength=size)


def _stream(outcomes: Outcomes, column: str, starts: np.ndarray) -> Iterator[_Points]:
    done = 0
    for batch in outcomes.batches("estimates", [column]):
        lists: pa.ChunkedArray = batch[column]
        rows = slice(done, done := done + len(batch))
        lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
        parent = np.repeat(np.arange(len(batch)), lengths)
        slot = (starts[rows] - (np.cumsum(lengths) - lengths))[parent] + np.arange(len(parent))
        yield _Points(rows, parent, slot, pc.list_flatten(lists).to_numpy().astype(np.float64))


def curve_errors(outcomes: Outcomes) -> pd.DataFrame:
    """Per fit and covariate, squares averaged along the curve, whose means over replications are:

    `mse`; `variance`, the estimates' sample variance; and `model_variance`, the method's idea of it.
    """
    rows = outcomes.read("estimates", ["parameter", "covariate"])
    group = group_numbers(rows, ["cell", *CURVE_KEYS[2:]])
    curves = curves_of(rows.iloc[first_rows(group)], true_curves(outcomes))
    edges = np.cumsum([0, *(curve.points if curve else 0 for curve in curves)])
    truth, sums, counts = np.full(edges[-1], np.nan), np.zeros(edges[-1]), np.zeros(edges[-1])
    for start, curve in zip(edges, curves, strict=False):
        if curve and curve.truth is not None:
            truth[start : start + curve.points] = curve.truth
    starts = edges[group]
    for points in _stream(outcomes, "estimate", starts):
        np.add.at(sums, points.slot, points.values)
        np.add.at(counts, points.slot, 1.0)
    means = sums / counts.clip(min=1)
    bessel = counts / np.where(counts > 1, counts - 1, np.nan)
    mse, variance, model_variance = np.full((3, len(rows)), np.nan)
    for points in _stream(outcomes, "estimate", starts):
        mse[points.rows] = points.row_means((points.values - truth[points.slot]) ** 2)
        variance[points.rows] = points.row_means(
            (points.values - means[points.slot]) ** 2 * bessel[points.slot]
        )
    for points in _stream(outcomes, "sd", starts):
        model_variance[points.rows] = points.row_means(points.values**2)
    return rows.assign(mse=mse, variance=variance, model_variance=model_variance)
