"""`re(group)`, `re(group, by=x)`, and `lin()` of a categorical column."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from qsim.records.dataset import Covariates, encode
from qsim.terms.base import Term, banded_rows, positions, require_distinct
from qsim.terms.linear import Linear


@dataclass(frozen=True, eq=False)
class Groups(Term):
    """An indicator for every level, times `slope` if there is one. An unseen level has no effect."""

    levels: tuple[str, ...]
    slope: Linear | None

    @classmethod
    def from_data(cls, name: str, group: str, by: tuple[str, ...], covariates: Covariates) -> "Groups":
        levels, codes = encode(covariates.column(group))
        require_distinct(codes, 2, name, group)
        return cls(name, (group, *by), levels, Linear.from_data(name, by, covariates) if by else None)

    @property
    def size(self) -> int:
        return len(self.levels)

    def basis(self, covariates: Covariates) -> sparse.csr_array:
        level = positions(covariates.column(self.columns[0]), self.levels)
        values = self.slope.values(covariates) if self.slope else np.ones(covariates.rows)
        return banded_rows(np.maximum(level, 0), (values * (level >= 0))[:, None], self.size)
