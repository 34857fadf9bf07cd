"""Choose which terms are drawn together, and which constraints identify them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from qsim.errors import InputError
from qsim.records.dataset import Covariates
from qsim.terms.base import Term
from qsim.terms.field import Field
from qsim.terms.linear import Linear
from qsim.terms.spline import Spline

_LINKED = 0.25  # slopes whose partial correlation is smaller mix well enough one at a time
_MOST_PRODUCTS = 20_000_000  # rows times Gram entries in one block of slopes
_MOST_SLOPES = 64


@dataclass(frozen=True, eq=False)
class Grouping:
    """The terms of one block. A curve's slope has no column of its own: it lies in the curve's span."""

    terms: tuple[Term, ...]
    slope: Linear | None = None

    @property
    def curve(self) -> Spline | None:
        return next((term for term in self.terms if isinstance(term, Spline)), None)

    @property
    def is_map(self) -> bool:
        """Whether this is a map with some neighbours, so that it holds the intercept in its own columns."""
        return any(isinstance(term, Field) and len(term.edges) for term in self.terms)


def group_terms(terms: Sequence[Term], covariates: Covariates) -> list[Grouping]:
    slopes = {term.columns: term for term in terms if isinstance(term, Linear)}
    groupings = [
        Grouping((term,), slopes.pop(term.columns, None) if _spans_slope(term) else None)
        for term in terms
        if not isinstance(term, Linear)
    ]
    groupings += [Grouping(linked) for linked in _link_slopes(list(slopes.values()), covariates)]
    return groupings or [Grouping(())]


def _spans_slope(term: Term) -> bool:
    return isinstance(term, Spline) and term.difference_order > 1


def _link_slopes(slopes: list[Linear], covariates: Covariates) -> list[tuple[Term, ...]]:
    """Sets of slopes that trade off. Partial correlations also expose dummies that sum to one."""
    if not slopes:
        return []
    values = np.array([term.values(covariates) for term in slopes])
    precision = np.linalg.inv(values @ values.T / covariates.rows + 1e-3 * np.eye(len(slopes)))
    scale = np.sqrt(np.diag(precision))
    linked = np.abs(precision / np.outer(scale, scale)) > _LINKED
    linked |= np.abs(values @ values.T / covariates.rows) > 2 * _LINKED
    _, family = csgraph.connected_components(sparse.csr_array(linked))
    most = int(np.clip(np.sqrt(2 * _MOST_PRODUCTS / covariates.rows), 8, _MOST_SLOPES))
    families = [np.flatnonzero(family == index) for index in range(family.max() + 1)]
    pieces = [piece for members in families for piece in np.array_split(members, -(-len(members) // most))]
    return [tuple(slopes[index] for index in piece) for piece in pieces]


def null_directions(term: Term, basis: sparse.csr_array, centring: str) -> tuple[np.ndarray, np.ndarray]:
    """The directions that a term's penalty leaves free, and the functionals that must vanish on its effect.

    With `centring` "coefficients" the effect is orthogonal to them in its coefficients, as in BayesX. With
    "data" it is so in its values on the rows: a curve then has no linear trend, and `lin` holds all of it.
    """
    directions = term.null_space()
    # A part of a map may have no rows, and its centring only decides what is called the intercept.
    on_data = centring == "data" and not isinstance(term, Field)
    constraints = (basis.T @ (basis @ directions)).T if on_data else directions.T
    overlap = constraints @ directions
    if directions.size and np.linalg.cond(overlap) > 1e12:
        raise InputError(f"{term.name}: its covariates determine each other, so it cannot be estimated")
    return directions, np.linalg.solve(overlap, constraints)
