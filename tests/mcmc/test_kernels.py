"""The passes over the rows and the sparse factorisation, against dense NumPy."""

import numpy as np
import pytest
from scipy import sparse

from qsim.fitters.mcmc.fitter import prepare
from qsim.fitters.mcmc.passes import apply_general, apply_spline, gather_general, gather_spline
from qsim.fitters.registry import find_method
from qsim.numerics.cholesky import analyse, factorise, solve_lower, solve_upper
from qsim.numerics.jit import kernel
from qsim.numerics.lane_arrays import empty_lanes, lanes_of
from qsim.numerics.lanes import WIDTH, double
from tests.reference import problem_of

ROWS = 3000


@kernel
def make_both_passes(blocks, rows, work):
    block = blocks[0]
    gram, gradient = work.gram[1 : 1 + block.gram_entries], work.gradient[: block.size]
    if len(block.spline.interval):
        gather_spline(block.spline, rows, gram, gradient)
        apply_spline(block.spline, work.change, rows)
    else:
        gather_general(block.general, rows, gram, gradient)
        apply_general(block.general, work.change, rows)


@kernel
def solve(pattern, factor, vector):
    factorise(pattern, factor, double(0))
    solve_lower(pattern, factor, vector)
    solve_upper(pattern, factor, vector)


@pytest.mark.parametrize("formula", ["y ~ sm(x)", "y ~ te(x, z, knots=5)", "y ~ re(group, by=z)"])
def test_a_block_gathers_and_applies_as_dense_algebra_does(formula):
    random = np.random.default_rng(4)
    x, z = random.exponential(size=(2, ROWS))
    problem = problem_of({"x": x, "z": z, "y": x, "group": random.integers(0, 9, ROWS) * 1.0}, formula)
    layout = prepare(problem, find_method("nbpss").resolve({})).layout
    block, work = layout.blocks.owns[0], layout.work
    basis = layout.prepared[layout.design.terms[-1]].basis.toarray()
    basis = np.hstack([basis, np.ones((ROWS, block.size - basis.shape[1]))])
    weights, residuals = random.exponential(size=(ROWS, WIDTH)), random.normal(size=(ROWS, WIDTH))
    rows = lanes_of(np.hstack([weights, weights * residuals]), np.float32)
    change = work.change.values[: block.size] = random.normal(size=(block.size, WIDTH))

    make_both_passes(layout.blocks, rows, work)

    entries = sparse.csr_array(tuple(part.values for part in block.gram[::-1]), (block.size, block.size))
    gram = np.einsum("ia,ib,il->abl", basis, basis, weights)
    np.testing.assert_allclose(work.gram.values[entries.toarray()], gram, atol=1e-5 * gram.max())
    np.testing.assert_allclose(work.gradient.values[: block.size], basis.T @ (weights * residuals), atol=1e-4)
    np.testing.assert_allclose(rows.values[1::2] / weights, residuals - basis @ change, atol=1e-5)


@pytest.mark.parametrize(("size", "density"), [(1, 1.0), (7, 1.0), (60, 0.03), (200, 0.01)])
def test_sparse_solves_match_dense_ones(size, density):
    random = np.random.default_rng(size)
    root = sparse.random_array((size, size), density=density, rng=random)
    matrices = (root @ root.T).toarray() + np.eye(size) * random.uniform(0.1, 1, (WIDTH, size, 1))
    pattern, right = analyse(sparse.csr_array(matrices[0])), random.normal(size=(size, WIDTH))
    vector = empty_lanes(size)
    vector.values[:] = right
    solve(pattern, lanes_of(matrices[:, pattern.row.values, pattern.column.values].T), vector)
    np.testing.assert_allclose(
        vector.values, np.linalg.solve(matrices, right.T[..., None])[..., 0].T, atol=1e-11
    )
