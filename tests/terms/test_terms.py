"""Bases, penalties and null spaces."""

import numpy as np
import pytest
from scipy.interpolate import BSpline

from qsim.errors import InputError
from qsim.records.dataset import Covariates, RegionMap, label
from qsim.terms.design import SplineSettings, build_design
from tests.reference import problem_of

RANDOM = np.random.default_rng(1)
COLUMNS = {
    "y": RANDOM.normal(size=80),
    "x": RANDOM.uniform(3, 9, 80),
    "z": RANDOM.normal(size=80),
    "group": RANDOM.choice(["a", "b", "c"], 80),
    "region": RANDOM.integers(1, 6, 80).astype(float),
    "binary": np.arange(80) % 2.0,
    "constant": np.ones(80),
}
# Two connected parts and an island. Region 6 has no rows.
MAP = RegionMap(tuple("123456"), np.array([[0, 1], [1, 5], [2, 3]]))


def last_term(formula, **settings):
    problem = problem_of(COLUMNS, f"y ~ {formula}", {"region": MAP})
    return build_design(problem.formula.effects, problem.data, SplineSettings(**settings)).terms[-1]


def basis(term, **columns):
    return term.basis(Covariates({name: np.array(values) for name, values in columns.items()})).toarray()


def test_a_spline_is_scipys_inside_its_range_and_linear_beyond():
    term = last_term("sm(x)")
    assert (term.size, term.rank) == (22, 20)
    assert term.high - term.low == pytest.approx(1.02 * np.ptp(COLUMNS["x"]))
    splines = BSpline(term.low + np.arange(-3, 23) * (term.high - term.low) / 19, np.eye(22), 3)
    x = np.linspace(0, 12, 300)
    edge = np.clip(x, term.low, term.high)
    np.testing.assert_allclose(
        basis(term, x=x), splines(edge) + (x - edge)[:, None] * splines(edge, 1), atol=1e-12
    )


@pytest.mark.parametrize(
    ("formula", "order", "free"),
    [
        ("sm(x)", 1, 1),
        ("sm(x)", 3, 3),
        ("te(x, z)", 2, 4),
        ("mrf(region)", 2, 2),
        ("re(group)", 2, 0),
        ("x", 2, 0),
    ],
)
def test_the_null_space_is_the_penaltys(formula, order, free):
    term = last_term(formula, difference_order=order)
    penalty = term.penalty().toarray()
    assert np.linalg.matrix_rank(penalty) == term.rank == term.size - free
    np.testing.assert_allclose(penalty @ term.null_space(), 0, atol=1e-12)


def test_a_surface_leaves_the_plane_and_the_product_free():
    term, x, z = last_term("te(x, z)"), COLUMNS["x"], COLUMNS["z"]
    free = basis(term, x=x, z=z) @ term.null_space()
    assert np.linalg.matrix_rank(np.column_stack([free, x**0, x, z, x * z]), tol=1e-8) == 4


def test_a_slope_is_standardised_and_an_unseen_group_has_no_effect():
    x = COLUMNS["x"]
    np.testing.assert_allclose(basis(last_term("x"), x=x)[:, 0], (x - x.mean()) / x.std(ddof=1))
    assert basis(last_term("group"), group=["c", "new"]).tolist() == [[0, 0, 1], [0, 0, 0]]


def test_region_codes_match_however_they_are_spelt():
    assert {label(code) for code in ("01", "1.0", " 1", 1.0, 1)} == {"1"}
    assert basis(last_term("mrf(region)"), region=["06", "2.0"]).argmax(axis=1).tolist() == [5, 1]
    with pytest.raises(InputError, match=r"mrf\(region\): the map has no region 7"):
        basis(last_term("mrf(region)"), region=[1.0, 7.0])


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("constant", r"lin\(constant\): .* same value"),
        ("s(binary)", r"sm\(binary\): .* only 2 values"),
        ("s(group)", r"sm\(group\): .* categories"),
        ("mrf(group)", "needs a map"),
        ("s(grup)", "did you mean 'group'"),
    ],
)
def test_a_term_that_cannot_be_built_is_named(formula, message):
    with pytest.raises(InputError, match=message):
        last_term(formula)
