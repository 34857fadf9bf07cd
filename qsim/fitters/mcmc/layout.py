"""Lay a design out in memory for the kernel. All chains on one data set share the layout."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from qsim.fitters.mcmc.block import DISCARDED, INTERCEPT, Block, Free, GramRows, Part, Precision, Work
from qsim.fitters.mcmc.blocking import Grouping, group_terms, null_directions
from qsim.fitters.mcmc.likelihood import NOISE_ROWS
from qsim.fitters.mcmc.passes import BAND, GeneralRows, SplineRows
from qsim.numerics.cholesky import Pattern, analyse
from qsim.numerics.lane_arrays import Buffer, empty_lanes, indices_of, numbers_of, records_of
from qsim.numerics.sparse_rows import sparse_rows
from qsim.priors.elicitation import effect_scale
from qsim.priors.interface import EffectScale
from qsim.records.dataset import Covariates
from qsim.terms.base import Term
from qsim.terms.design import Design
from qsim.terms.linear import Linear
from qsim.terms.spline import Spline

_LONGEST_SEGMENT = 256  # rows that are summed in single precision


@dataclass(frozen=True, eq=False)
class Prepared:
    """A term on the training rows."""

    index: int
    basis: sparse.csr_array
    penalty: sparse.csr_array
    directions: np.ndarray
    functionals: np.ndarray
    landmarks: sparse.csr_array  # a few rows of the basis that stand for all: where each column peaks


@dataclass(frozen=True, eq=False)
class Layout:
    design: Design
    matrix: sparse.csr_array
    prepared: Mapping[Term, Prepared]
    scales: Sequence[EffectScale]
    blocks: Buffer
    work: Work
    size: int  # of `State.coefficients`
    place: np.ndarray  # of each of the design's coefficients there


def lay_out(design: Design, covariates: Covariates, centring: str) -> Layout:
    prepared = {term: _prepare(index, term, covariates, centring) for index, term in enumerate(design.terms)}
    place = np.full(design.size, INTERCEPT)
    blocks, first = [], DISCARDED + 1
    for grouping in group_terms(design.terms, covariates):
        block, parts = _build_block(grouping, prepared, covariates, first)
        for term, part in zip(grouping.terms, parts, strict=True):
            place[design.slices[term.name]] = first + np.arange(part.first, part.stop)
        if grouping.slope:
            place[design.slices[grouping.slope.name]] = first + block.size
        blocks.append(block)
        first += block.size + bool(grouping.slope)
    scales = [
        effect_scale(term.name, ready.landmarks, ready.penalty, (ready.directions, ready.functionals))
        for term, ready in prepared.items()
    ]
    matrix = design.matrix(covariates)
    return Layout(design, matrix, prepared, scales, records_of(blocks), _work(blocks), first, place)


def _prepare(index: int, term: Term, covariates: Covariates, centring: str) -> Prepared:
    basis = term.basis(covariates)
    rows = np.repeat(np.arange(covariates.rows), np.diff(basis.indptr))
    largest_first = np.argsort(-np.abs(basis.data), kind="stable")
    peaks = largest_first[np.unique(basis.indices[largest_first], return_index=True)[1]]
    landmarks = basis[list(dict.fromkeys(rows[peaks].tolist()))]
    return Prepared(index, basis, term.penalty(), *null_directions(term, basis, centring), landmarks)


def _work(blocks: Sequence[Block]) -> Work:
    size = max(block.size for block in blocks)
    return Work(
        gram=empty_lanes(1 + max(block.gram_entries for block in blocks)),
        gradient=empty_lanes(size),
        factor=empty_lanes(max(len(block.pattern.row) for block in blocks)),
        inverse_variance=empty_lanes(size),
        mean=empty_lanes(size),
        change=empty_lanes(size),
        normals=empty_lanes(max(block.size * len(block.free) for block in blocks)),
        noise=empty_lanes(max(size, NOISE_ROWS), np.float32),
    )


def _build_block(
    grouping: Grouping, prepared: Mapping[Term, Prepared], covariates: Covariates, first: int
) -> tuple[Block, list[Part]]:
    members = [prepared[term] for term in grouping.terms]
    basis, penalty, directions, functionals = _join(members, covariates.rows)
    size = basis.shape[1]
    ends = np.cumsum([0, *(term.size for term in grouping.terms)]).tolist()
    parts = [Part(member.index, ends[index], ends[index + 1]) for index, member in enumerate(members)]
    free = [
        Free(numbers_of(direction), numbers_of(functional), DISCARDED if index else INTERCEPT, 0)
        for index, (direction, functional) in enumerate(zip(directions.T, functionals, strict=True))
    ]
    spline = next((term for term in grouping.terms if isinstance(term, Spline)), None)
    if spline and grouping.slope:
        free = _carry_slope(free, spline, grouping.slope, first + size, prepared[grouping.slope].index)
    general, entries = (_NO_GENERAL_ROWS, _band_entries(size)) if spline else _general_rows(basis)
    pattern = analyse(entries + abs(penalty))
    block = Block(
        first=first,
        size=size,
        gram_entries=int(entries.max()),
        spline=_spline_rows(spline, covariates) if spline else _NO_SPLINE_ROWS,
        general=general,
        pattern=pattern,
        precision=_precision(pattern, entries, penalty, ends),
        gram=GramRows(indices_of(entries.indptr), indices_of(entries.indices), indices_of(entries.data)),
        penalty=sparse_rows(penalty),
        parts=records_of(parts, like=Part(0, 0, 0)),
        free=records_of(free),
    )
    return block, parts


def _join(
    members: Sequence[Prepared], rows: int
) -> tuple[sparse.csr_array, sparse.csr_array, np.ndarray, np.ndarray]:
    """A block's basis, penalty, free directions and functionals. The first direction is the intercept."""
    if (
        members
        and members[0].directions.size
        and np.allclose(members[0].basis @ members[0].directions[:, 0], 1)
    ):
        (only,) = members
        return only.basis, only.penalty, only.directions, only.functionals
    basis = sparse.hstack(
        [*(member.basis for member in members), sparse.csr_array(np.ones((rows, 1)))], format="csr"
    )
    penalty = sparse.block_diag(
        [*(member.penalty for member in members), sparse.csr_array((1, 1))], format="csr"
    )
    last = np.eye(1, basis.shape[1], basis.shape[1] - 1)
    held = [member for member in members if member.directions.size]  # a block with any has one member
    directions = np.vstack([last, *(np.pad(member.directions.T, ((0, 0), (0, 1))) for member in held)])
    functionals = np.vstack([last, *(np.pad(member.functionals, ((0, 0), (0, 1))) for member in held)])
    return basis, sparse.csr_array(penalty), directions.T, functionals


def _carry_slope(free: list[Free], spline: Spline, slope: Linear, owner: int, effect: int) -> list[Free]:
    """Restate a spline's linear direction as the standardised covariate, and hand it to the slope."""
    constant, linear, *others = free
    # The null space runs from -1 to 1 over the coefficients, which sit one interval beyond the outer knots.
    half_range = (spline.high - spline.low) / 2
    stretch = half_range * (spline.knots + 1) / (spline.knots - 1) / slope.scale
    offset = (spline.low + half_range - slope.centres[0]) / slope.scale
    functional = linear.functional.values / stretch
    return [
        constant._replace(functional=numbers_of(constant.functional.values - offset * functional)),
        *others,
        Free(numbers_of(stretch * linear.direction.values + offset), numbers_of(functional), owner, effect),
    ]


def _symmetric(lower: np.ndarray, upper: np.ndarray, numbers: np.ndarray, size: int) -> sparse.csr_array:
    triangle = sparse.csr_array((numbers, (lower, upper)), (size, size))
    return triangle.maximum(triangle.T)


def _band_entries(size: int) -> sparse.csr_array:
    """Where each entry of a spline's Gram matrix lies in `Work.gram`."""
    column, offset = np.divmod(np.arange(BAND * size), BAND)
    inside = np.flatnonzero(column + offset < size)
    return _symmetric((column + offset)[inside], column[inside], inside + 1, size)


def _spline_rows(spline: Spline, covariates: Covariates) -> SplineRows:
    interval, local = spline.locate(covariates)
    order = np.argsort(interval, kind="stable")
    interval = interval[order]
    rank = np.arange(len(order)) - np.searchsorted(interval, interval)
    starts = np.flatnonzero(rank % _LONGEST_SEGMENT == 0)
    return SplineRows(
        indices_of([*starts, len(order)]),
        indices_of(interval[starts]),
        indices_of(2 * order),
        numbers_of(local[order], np.float32),
    )


def _general_rows(basis: sparse.csr_array) -> tuple[GeneralRows, sparse.csr_array]:
    """The matrices that sum a block's rows, and where each entry of its Gram matrix lies in `Work.gram`."""
    rows, size = basis.shape
    columns, values = basis.indices.reshape(rows, -1), basis.data.reshape(rows, -1)
    lower, upper = np.tril_indices(columns.shape[1])
    keys, entry = np.unique(
        columns[:, lower].astype(np.int64) * size + columns[:, upper], return_inverse=True
    )
    weight_place = 2 * np.arange(rows)
    products = (values[:, lower] * values[:, upper]).ravel()
    gram = sparse.csr_array((products, (entry.ravel(), np.repeat(weight_place, len(lower)))))
    residual_place = np.repeat(weight_place + 1, columns.shape[1])
    gradient = sparse.csr_array((basis.data, (basis.indices, residual_place)), (size, 2 * rows))
    general = GeneralRows(sparse_rows(gram), sparse_rows(gradient), sparse_rows(basis))
    return general, _symmetric(*np.divmod(keys, size), np.arange(len(keys)) + 1, size)


def _precision(
    pattern: Pattern, entries: sparse.csr_array, penalty: sparse.csr_array, ends: list[int]
) -> Precision:
    where = pattern.row.values, pattern.column.values
    # The intercept's own column has no penalty, so any part will do for it.
    part = np.searchsorted(ends[1:-1], np.arange(penalty.shape[0]), side="right")
    return Precision(indices_of(entries[where]), numbers_of(penalty[where]), indices_of(part))


_NO_SPLINE_ROWS = SplineRows(indices_of([0]), indices_of([]), indices_of([]), numbers_of([], np.float32))
_NO_GENERAL_ROWS = GeneralRows(*[sparse_rows(sparse.csr_array((0, 1)))] * 3)
