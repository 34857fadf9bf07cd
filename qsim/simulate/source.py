"""What the three kinds of scenario have in common."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Protocol

import numpy as np

from qsim.records.dataset import Covariates, Dataset, RegionMap
from qsim.records.seed import Seed
from qsim.records.truth import Grid


class Sizes(NamedTuple):
    train: int
    test: int


class Source(Protocol):
    """Equations, a user's generator, or a data file that is resampled."""

    @property
    def grids(self) -> Mapping[str, Grid]: ...

    @property
    def maps(self) -> Mapping[str, RegionMap]: ...

    def draw(self, stream: Seed, replication: int, sizes: Sizes) -> tuple[Dataset, Dataset]:
        """The training and test rows of one replication of the scenario that `stream` names."""

    def typical(self) -> Dataset:
        """Rows with each covariate's kind and range, on which a formula can be tried."""


def generated(
    columns: Mapping[str, np.ndarray],
    responses: np.ndarray,
    names: Iterable[str],
    maps: Mapping[str, RegionMap],
) -> Dataset:
    """Rows that come from no file, and so are each their own source."""
    rows = len(responses)
    return Dataset(Covariates(columns, rows), responses, tuple(names), np.arange(rows), maps)
