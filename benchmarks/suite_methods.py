"""The cases METHOD/AXIS of suite.py: `qsim.fit` at many sizes, and `qsim fit` warm and cold.

Set-up is the time of a fit with next to no iterations, and an iteration's time follows from a longer fit. An
iteration is that of one chain, one fold or one bootstrap refit, at one tau. Its limit is a count of
multiply-adds over the core's rate in a matrix product, at the method's precision. A ratio below 1 means that
shortcuts avoid some of that count.
"""

import os
import platform
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import suite_peers
from measuring import Usage, in_child, peak_megabytes, run_qsim, timed
from suite_cases import ARITHMETIC, PEER, Gap, Session, Shape

FOLDS = 5
SMALL = Shape(rows=200, covariates=4)
AXES = {
    "middle": Shape(),
    "rows=100": Shape(rows=100),
    "rows=10000": Shape(rows=10_000),
    "rows=100000": Shape(rows=100_000),
    "covariates=1": Shape(covariates=1),
    "covariates=100": Shape(covariates=100),
    "taus=19": Shape(levels=19, chains=1),
}
MAPS = {"regions=300": Shape(regions=300), "regions=3000": Shape(regions=3_000)}
EMPTY_LANES = {"chains=1": Shape(chains=1)}
# Without a list of features numba takes the host's, AVX-512 included, whatever processor is named. With one,
# LLVM takes those of the named processor and the list.
AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
IS_X86 = platform.machine() == "x86_64"


class Loop(NamedTuple):
    """How to set a method's number of iterations, and to count those that it ran."""

    options: Callable[[Shape, int], dict[str, Any]]
    count: Callable[[dict[str, Any], Any], int]  # from the options and the result
    fewest: int  # in the longer fit
    most: int


CHAINS = Loop(
    lambda shape, length: {"chains": shape.chains, "warmup": length, "iterations": 10, "thin": 1},
    lambda options, result: options["warmup"] * options["chains"] * len(result.taus),
    fewest=40,
    most=3_000,
)
PATHS = Loop(
    lambda shape, length: {"folds": FOLDS, "max_mstop": max(length, 1)},
    lambda options, result: sum(
        FOLDS * fit.diagnostics["path_length"] + fit.diagnostics["mstop"] for fit in result.fits
    ),
    fewest=50,
    most=3_000,
)
# One fit of a distribution serves all taus.
SHARED_PATHS = PATHS._replace(count=lambda options, result: PATHS.count(options, result) // len(result.taus))
REFITS = Loop(
    lambda shape, length: {"resamples": length},
    lambda options, result: options["resamples"] * len(result.taus),
    fewest=20,
    most=1_000,
)


def _sweep(shape: Shape, curves: bool) -> float:
    """Per row, 30 for its latent draw, and k (k + 1) / 2 + 2 k to weigh and update a term of k entries.

    The Cholesky factor of a planar map of r regions takes about 10 r^1.5, by nested dissection.
    """
    terms = 3 * (1 + shape.covariates + bool(shape.regions)) + 18 * shape.covariates * curves
    return shape.rows * (30 + terms) + 10 * shape.regions**1.5


def _scan(shape: Shape) -> float:
    """The plain algorithm: one pass over all learners' entries, and a solve on the map's factor."""
    return shape.rows * (5 * shape.covariates + 5 + bool(shape.regions)) + 100 * shape.regions


def _refit(shape: Shape) -> float:
    """Two passes over the matrix, and per column one pivot on the rows that a refit can cross."""
    columns = shape.covariates + 1
    return 2 * shape.rows * columns + columns**2 * ((shape.rows * columns) ** 0.5 + 2 * columns)


class Subject(NamedTuple):
    response: str
    curves: bool  # whether it takes splines and maps
    loop: Loop
    operations: Callable[[Shape], float]  # the multiply-adds of an iteration
    options: Mapping[str, Any] = {}
    further: Mapping[str, Shape] = {}
    bits: int = 64

    @property
    def shapes(self) -> dict[str, Shape]:
        return (
            AXES
            | (MAPS if self.curves else {})
            | (EMPTY_LANES if self.loop is CHAINS else {})
            | dict(self.further)
        )

    def formula(self, shape: Shape) -> str:
        terms = [f"s({name})" if self.curves else name for name in shape.columns]
        return f"{self.response} ~ {' + '.join(terms + ['mrf(region)'] * bool(shape.regions))}"


def _sampler(curves: bool) -> Subject:
    """Uncalibrated, since a pilot run would count as set-up. The command's case has one."""
    return Subject("y", curves, CHAINS, partial(_sweep, curves=curves), {"calibrate": False}, bits=32)


SUBJECTS = {
    "nbpss": _sampler(curves=True),
    "lasso": _sampler(curves=True),
    "l-half": _sampler(curves=False),
    "boosting": Subject("y", True, PATHS._replace(fewest=1_000), _scan),
    "linear": Subject("y", False, REFITS, _refit, further={"largest": Shape(100_000, 100)}),
    # A row's two gradients take five digammas and four exponentials, of about 30 operations each.
    "beta-boosting": Subject("share", True, SHARED_PATHS, lambda shape: 2 * _scan(shape) + 270 * shape.rows),
    "ls-boosting": Subject("share", True, SHARED_PATHS, _scan),
    # The responses share the weighted cross-products of all columns.
    "multivariate": Subject(
        "y + y2",
        False,
        CHAINS,
        lambda shape: shape.rows * (60 + (shape.covariates + 9) * shape.covariates / 2),
    ),
}
_OPERATIONS_PER_CASE = 1e9  # sets the length of the longer fit


def names() -> list[str]:
    further = ["command", "cold", *["avx2"] * IS_X86]
    return [f"{method}/{axis}" for method, each in SUBJECTS.items() for axis in (*each.shapes, *further)]


def run(session: Session) -> list[Gap]:
    if not any(map(session.wants, names())):
        return []
    rate, gaps = in_child(_multiply_adds_per_second), []
    print(
        f"\nThis core does {rate / 1e9:.1f} billion multiply-adds a second in float64, twice that in float32"
    )
    print(f"{'':30}{'set-up, s':>10}{'iterations':>12}{'us each':>12}{'limit, us':>11}{'MB':>7}", flush=True)
    for method, subject in SUBJECTS.items():
        wanted = {axis: shape for axis, shape in subject.shapes.items() if session.wants(f"{method}/{axis}")}
        if wanted:
            gaps += in_child(_time_shapes, session, method, wanted, rate, {})
        if session.wants(f"{method}/command"):
            usage = _fit_command(session, method, {})
            _show_command(f"{method}/command", _fit_command(session, method, {}) if usage.compiled else usage)
        # Compiling takes most of the suite's time, so the cold start is also what compiles for AVX2.
        fresh = {"NUMBA_CACHE_DIR": str(session.folder / f"kernels-{method}"), **(AVX2 if IS_X86 else {})}
        if session.wants(f"{method}/cold"):
            _show_command(f"{method}/cold", _fit_command(session, method, fresh))
        if IS_X86 and session.wants(f"{method}/avx2"):
            gaps += in_child(_time_shapes, session, method, {"avx2": Shape()}, rate, fresh)
    return gaps


def _multiply_adds_per_second() -> float:
    import numpy as np

    matrix = np.random.default_rng(0).random((600, 600))
    return len(matrix) ** 3 / timed(lambda: matrix @ matrix, repeat_for=0.2)[0]


def _fit_command(session: Session, method: str, variables: dict[str, str]) -> Usage:
    """A small file, with the method's defaults."""
    words = ["--formula", SUBJECTS[method].formula(SMALL), "--method", method, "--out", method]
    return run_qsim("fit", session.file(SMALL), *words, folder=session.folder, variables=variables)


def _show_command(case: str, usage: Usage) -> None:
    print(f"{case:30}{usage}", flush=True)


def _time_shapes(
    session: Session, method: str, shapes: dict[str, Shape], rate: float, variables: dict[str, str]
) -> list[Gap]:
    os.environ.update(variables)  # numba reads them when it is imported, which it is not yet
    _fitter(session, method, SMALL)(SUBJECTS[method].loop.fewest)  # loads the libraries and kernels
    return [
        gap
        for axis, shape in shapes.items()
        for gap in in_child(_time_shape, session, method, axis, shape, rate)
    ]


def _fitter(session: Session, method: str, shape: Shape) -> Callable[[int], int]:
    """A function that fits with loops of some length, and returns the iterations of all of them."""
    import qsim

    subject, table = SUBJECTS[method], session.table(shape)
    maps = {"region": session.region_map(shape)} if shape.regions else {}

    def fit(length: int) -> int:
        options = {**subject.options, **subject.loop.options(shape, length)}
        result = qsim.fit(table, subject.formula(shape), method, shape.taus, maps=maps, options=options)
        return subject.loop.count(options, result)

    return fit


def _time_shape(session: Session, method: str, axis: str, shape: Shape, rate: float) -> list[Gap]:
    subject, fit, case = SUBJECTS[method], _fitter(session, method, shape), f"{method}/{axis}"
    operations = subject.operations(shape)
    length = int(_OPERATIONS_PER_CASE / (operations * 8 * shape.levels**0.5))
    length = min(max(length, subject.loop.fewest), subject.loop.most)
    fit(0)  # what a process does once, such as ordering a map or growing its heap, must be in neither time
    setup, few = timed(lambda: fit(0), repeat_for=0.1)
    total, many = timed(partial(fit, length), repeat_for=0.1)
    if total < 1.5 * setup and length < subject.loop.most:  # noise would swamp the difference
        total, many = timed(partial(fit, min(8 * length, subject.loop.most)))
    each, limit = (total - setup) / (many - few), operations / (rate * 64 / subject.bits)
    times = f"{setup:10.3f}{many - few:12,}{1e6 * each:12,.2f}{1e6 * limit:11,.2f}"
    print(f"{case:30}{times}{peak_megabytes():7.0f}", flush=True)
    gaps = [Gap(case, ARITHMETIC, each, limit)]
    if peer := suite_peers.time_peer(session, case, shape, subject.formula(shape)):
        gaps.append(
            Gap(case, PEER, each, peer.seconds, f"{peer.name}, {1e6 * peer.seconds:,.0f} us an iteration")
        )
    return gaps
