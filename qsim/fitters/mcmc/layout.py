"""Lay a design out in memory for the kernel. All chains on one data set share the layout."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
from scipy import sparse

from qsim.fitters.mcmc.block_layout import NO_CURVE, NO_GENERAL, lay_out_curve, lay_out_general
from qsim.fitters.mcmc.blocking import Grouping, group_terms, null_directions
from qsim.fitters.mcmc.curve import Curve, CurveWork
from qsim.fitters.mcmc.likelihood import NOISE_ROWS
from qsim.fitters.mcmc.state import DISCARDED, INTERCEPT, Block, Free, Part, Work
from qsim.numerics.band import BAND
from qsim.numerics.lane_arrays import Buffer, empty_lanes, numbers_of, records_of
from qsim.priors.elicitation import effect_scale
from qsim.priors.interface import EffectScale
from qsim.records.dataset import Covariates
from qsim.terms.base import Term
from qsim.terms.design import Design
from qsim.terms.linear import Linear
from qsim.terms.spline import Spline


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
    groupings = group_terms(design.terms, covariates)
    for grouping, curve in zip(groupings, _lay_out_curves(groupings, covariates), strict=True):
        block, parts = _build_block(grouping, prepared, curve, covariates.rows, first)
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


def _lay_out_curves(groupings: Sequence[Grouping], covariates: Covariates) -> list[Curve]:
    """Each block's curve, whose pass depends on the blocks before and after it."""
    splines = [grouping.curve for grouping in groupings]
    return [
        lay_out_curve(spline, previous, covariates, is_last=following is None) if spline else NO_CURVE
        for previous, spline, following in zip([None, *splines], splines, [*splines[1:], None], strict=False)
    ]


def _prepare(index: int, term: Term, covariates: Covariates, centring: str) -> Prepared:
    basis = term.basis(covariates)
    rows = np.repeat(np.arange(covariates.rows), np.diff(basis.indptr))
    largest_first = np.argsort(-np.abs(basis.data), kind="stable")
    peaks = largest_first[np.unique(basis.indices[largest_first], return_index=True)[1]]
    landmarks = basis[list(dict.fromkeys(rows[peaks].tolist()))]
    return Prepared(index, basis, term.penalty(), *null_directions(term, basis, centring), landmarks)


def _work(blocks: Sequence[Block]) -> Work:
    size = max(block.size for block in blocks)
    band = max(len(block.curve.penalty) for block in blocks)
    return Work(
        gram=empty_lanes(max(len(block.general.pattern_entry) for block in blocks)),
        gradient=empty_lanes(size),
        factor=empty_lanes(max(band, *(len(block.general.pattern.row) for block in blocks))),
        inverse_variances=empty_lanes(size),
        fitted=empty_lanes(size),
        mean=empty_lanes(size),
        change=empty_lanes(size),
        normals=empty_lanes(max(block.size * len(block.free) for block in blocks)),
        noise=empty_lanes(max(size, NOISE_ROWS), np.float32),
        curve=CurveWork(*(empty_lanes(length, np.float32) for length in (band, band, band // BAND))),
    )


def _build_block(
    grouping: Grouping, prepared: Mapping[Term, Prepared], curve: Curve, rows: int, first: int
) -> tuple[Block, list[Part]]:
    members = [prepared[term] for term in grouping.terms]
    basis, penalty, directions, functionals = _join(members, rows)
    size = basis.shape[1]
    spans = [slice(*ends) for ends in pairwise(accumulate((term.size for term in grouping.terms), initial=0))]
    parts = [Part(member.index, span.start, span.stop) for member, span in zip(members, spans, strict=True)]
    free = [
        Free(numbers_of(direction), numbers_of(functional), DISCARDED if index else INTERCEPT, 0)
        for index, (direction, functional) in enumerate(zip(directions.T, functionals, strict=True))
    ]
    if grouping.curve and grouping.slope:
        free = _carry_slope(
            free, grouping.curve, grouping.slope, first + size, prepared[grouping.slope].index
        )
    is_one_map = grouping.is_map and len(free) == 1
    general = NO_GENERAL if grouping.curve else lay_out_general(basis, penalty, spans, is_one_map)
    return Block(first, size, curve, general, records_of(parts, like=Part(0, 0, 0)), records_of(free)), parts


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
