"""A problem in the joint sampler's units, and what it must satisfy."""

from dataclasses import dataclass

import numpy as np

from qsim.errors import InputError, listing, unknown
from qsim.families.quantile import spread
from qsim.fitters.contract import Problem
from qsim.fitters.requirements import require_dense_size, require_varying
from qsim.priors.l_half import require_linear
from qsim.records.fit import Setting
from qsim.terms.design import Design, SplineSettings, build_design

MOST_RESPONSES = 30
_DEPENDENT = 1e-6  # a unit combination of unit residuals that is shorter than this counts as zero
_ROUNDING = 1e-10


@dataclass(frozen=True, eq=False)
class Standardised:
    """Centred columns, and responses less their medians, over their spreads."""

    names: tuple[str, ...]
    design: Design
    matrix: np.ndarray
    means: np.ndarray  # that were taken from the design's columns; 0 for the constant
    responses: np.ndarray  # (responses, rows)
    centres: np.ndarray
    scales: np.ndarray

    @property
    def sizes(self) -> np.ndarray:
        return np.array([term.size for term in self.design.terms], dtype=int)

    def levels(self, setting: Setting) -> np.ndarray:
        """Each response's tau."""
        levels = setting.options.levels or dict.fromkeys(self.names, setting.tau)
        for name in levels:
            if name not in self.names:
                raise InputError(f"levels: {unknown('response', name, self.names)}")
        if missing := [name for name in self.names if name not in levels]:
            raise InputError(f"levels: give a tau for {listing(missing)} too")
        return np.array([levels[name] for name in self.names])

    def restore(self, response: int, coefficients: np.ndarray) -> np.ndarray:
        """Coefficients, or columns of them, for the design and the response less its centre."""
        restored = coefficients * float(self.scales[response])
        restored[0] -= self.means @ restored
        return restored


def standardise(problem: Problem) -> Standardised:
    require_linear(problem.formula.effects)
    names = problem.formula.responses
    design = build_design(problem.formula.effects, problem.data, SplineSettings())
    _check_size(design, problem.data.rows, len(names))
    y = np.array([problem.data.response(name) for name in names])
    for name, values in zip(names, y, strict=True):
        require_varying(values, name)
    matrix = design.matrix(problem.data.covariates).toarray()
    means = np.r_[0, matrix[:, 1:].mean(axis=0)]
    matrix -= means
    centres, scales = np.median(y, axis=1), np.array([spread(values, np.ones(len(values))) for values in y])
    responses = (y - centres[:, None]) / scales[:, None]
    _check_distinct(names, responses, matrix)
    return Standardised(names, design, matrix, means, responses, centres, scales)


def _check_size(design: Design, rows: int, responses: int) -> None:
    if responses > MOST_RESPONSES:
        raise InputError(f"multivariate takes at most {MOST_RESPONSES} responses, not {responses}")
    if rows <= responses:
        raise InputError(f"multivariate: {rows} rows are too few for {responses} responses")
    require_dense_size("multivariate", design, rows)


def _check_distinct(names: tuple[str, ...], responses: np.ndarray, matrix: np.ndarray) -> None:
    """Responses that determine each other have a singular Psi, and no posterior."""
    rows, columns = matrix.shape
    given = matrix if columns + len(names) <= rows else matrix[:, :1]
    residuals = responses.T - given @ np.linalg.lstsq(given, responses.T)[0]
    lengths = np.linalg.norm(residuals, axis=0)
    noisy = np.flatnonzero(lengths > _ROUNDING * np.linalg.norm(responses, axis=1))
    if len(noisy) < 2:
        return
    _, singular, directions = np.linalg.svd(residuals[:, noisy] / lengths[noisy], full_matrices=False)
    if singular[-1] < _DEPENDENT:
        tied = [names[index] for index in noisy[np.abs(directions[-1]) > _DEPENDENT**0.5]]
        raise InputError(
            f"the responses {listing(tied)} determine each other, given the covariates; leave one of them out"
        )
