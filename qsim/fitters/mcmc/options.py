"""The options of the sampler under each prior, and their registry entries."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from pydantic import Field

from qsim.fitters.contract import Method, Options

MOST_ITERATIONS = 100_000_000


class ChainOptions(Options):
    iterations: int | Literal["auto"] = 10_000
    """Iterations per chain after warm-up; `auto` samples on until the chains have converged."""
    warmup: int = Field(2_000, ge=0, le=MOST_ITERATIONS)
    """Iterations that are discarded first."""
    thin: int = Field(10, ge=1)
    """Keep every thin-th draw for intervals."""
    chains: int = Field(1, ge=1, le=64)
    """Independent chains."""


class SamplerOptions(ChainOptions):
    preset: Literal["paper"] | None = None
    """`paper` gives the published method."""


class NbpssOptions(SamplerOptions):
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}

    alpha: float = Field(0.1, gt=0, lt=0.5)
    """The prior chance that an included effect stays below c, and that an excluded one exceeds it."""
    c: float = Field(0.1, gt=0)
    """The size at which an effect starts to matter."""


class LassoOptions(SamplerOptions):
    pass


UNTIL_CONVERGED = {"chains": 4, "iterations": "auto"}

NBPSS = Method(
    "nbpss",
    "Bayesian additive quantile regression with a spike-and-slab prior on each effect",
    NbpssOptions,
    "qsim.fitters.mcmc.fitter:fit",
    analysis_defaults=UNTIL_CONVERGED,
)
LASSO = Method(
    "lasso",
    "Bayesian additive quantile regression with a group lasso prior",
    LassoOptions,
    "qsim.fitters.mcmc.fitter:fit",
    analysis_defaults=UNTIL_CONVERGED,
)
