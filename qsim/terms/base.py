"""What every term offers to the sampler and to boosting."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from qsim.errors import InputError
from qsim.records.dataset import Covariates, encode


@dataclass(frozen=True, eq=False)
class Term(ABC):
    """An effect `basis @ g`, penalised by `g' penalty g`, and without the penalty's null space."""

    name: str
    columns: tuple[str, ...]

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of coefficients."""

    @abstractmethod
    def basis(self, covariates: Covariates) -> sparse.csr_array:
        """A (rows, size) matrix that stores as many entries in each row, in ascending columns.

        For boosting they are one column, or runs of four neighbours.
        """

    def penalty(self) -> sparse.csr_array:
        return sparse.eye_array(self.size, format="csr")

    def null_space(self) -> np.ndarray:
        """A (size, directions) matrix of what the penalty leaves free; a constant comes first."""
        return np.zeros((self.size, 0))

    @property
    def rank(self) -> int:
        return self.size - self.null_space().shape[1]


def banded_rows(first_column: np.ndarray, values: np.ndarray, size: int) -> sparse.csr_array:
    """A matrix whose row i holds `values[i]`, starting at `first_column[i]`."""
    rows, width = values.shape
    columns = first_column[:, None] + np.arange(width)
    return sparse.csr_array((values.ravel(), columns.ravel(), np.arange(rows + 1) * width), (rows, size))


def positions(values: np.ndarray, levels: tuple[str, ...]) -> np.ndarray:
    """Each row's position among `levels`, or -1 where it has none."""
    labels, codes = encode(values)
    known = {level: position for position, level in enumerate(levels)}
    return np.array([known.get(name, -1) for name in labels], dtype=np.intp)[codes]


def require_distinct(values: np.ndarray, fewest: int, term: str, column: str) -> None:
    distinct = len(np.unique(values))
    if distinct == 1:
        raise InputError(f"{term}: '{column}' has the same value in every row; leave it out of the formula")
    if distinct < fewest:
        raise InputError(f"{term}: '{column}' has only {distinct} values, too few for a curve; use lin()")
