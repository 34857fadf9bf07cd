"""`lin(x)` and `lin(x:z)` of numeric columns."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from qsim.errors import InputError
from qsim.records.dataset import Covariates
from qsim.terms.base import Term, banded_rows, require_distinct


@dataclass(frozen=True, eq=False)
class Linear(Term):
    """One column: the product of centred covariates, over `scale`. For one covariate that standardises it."""

    centres: tuple[float, ...]
    scale: float

    @classmethod
    def from_data(cls, name: str, columns: tuple[str, ...], covariates: Covariates) -> "Linear":
        for column in columns:
            require_distinct(covariates.numbers(column), 2, name, column)
        centres = tuple(float(covariates[column].mean()) for column in columns)
        product = cls(name, columns, centres, 1.0).values(covariates)
        if not product.any():
            raise InputError(f"{name}: the product of the centred columns is zero in every row")
        return cls(name, columns, centres, float(np.sqrt(np.sum(product**2) / (len(product) - 1))))

    @property
    def size(self) -> int:
        return 1

    def values(self, covariates: Covariates) -> np.ndarray:
        pairs = zip(self.columns, self.centres, strict=True)
        return np.prod([covariates.numbers(column) - centre for column, centre in pairs], axis=0) / self.scale

    def basis(self, covariates: Covariates) -> sparse.csr_array:
        return banded_rows(np.zeros(covariates.rows, dtype=np.intp), self.values(covariates)[:, None], 1)
