"""The values of each covariate at which a scenario's curves are compared and stored."""

from collections.abc import Collection, Mapping

import numpy as np

from qsim.records.dataset import Covariates, RegionMap
from qsim.records.truth import Grid

GRID_POINTS = 32
# Midpoints of equally likely intervals, so that a plain mean over the grid is a population mean.
GRID_LEVELS = (np.arange(GRID_POINTS) + 0.5) / GRID_POINTS


def numeric_grid(values: np.ndarray, every_value: bool, weights: np.ndarray | None = None) -> Grid:
    distinct = np.unique(values)
    if len(distinct) > GRID_POINTS and not every_value:
        spread = np.unique(np.quantile(values, GRID_LEVELS, method="inverted_cdf", weights=weights))
        # Where one value fills nearly all rows, the quantiles say nothing of the others.
        if len(spread) <= 2:
            spread = np.union1d(spread, numeric_grid(distinct, every_value=False).values)
        return Grid("curve", spread)
    return Grid("curve", distinct)


def sample_grids(
    covariates: Covariates, maps: Mapping[str, RegionMap], groups: Collection[str]
) -> dict[str, Grid]:
    """Grids from observed rows. A column in `groups` keeps all its values."""
    grids = {}
    for name, values in covariates.items():
        if name in maps:
            grids[name] = Grid("map", np.array(maps[name].names))
        elif covariates.is_categorical(name):
            grids[name] = Grid("levels", np.unique(values))
        else:
            grids[name] = numeric_grid(values, name in groups)
    return grids
