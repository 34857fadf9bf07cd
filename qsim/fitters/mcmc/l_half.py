"""The options of the sampler under the L1/2 prior, and its registry entry."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from qsim.fitters.contract import Method
from qsim.fitters.mcmc.options import UNTIL_CONVERGED, Pair, SamplerOptions
from qsim.syntax.formula import Effect


class HalfOptions(SamplerOptions):
    prior: ClassVar[str] = "qsim.priors.l_half"
    lane_options: ClassVar[frozenset[str]] = frozenset({"lambda_prior", "sigma_prior"})
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {"paper": {"calibrate": False}}

    lambda_prior: Pair = (1.0, 1.0)
    """The shape and rate of the gamma prior of lambda, for slopes in `units`."""

    def check_effects(self, effects: Sequence[Effect]) -> None:
        from qsim.priors.l_half import require_linear  # here, so that reading options loads no kernel

        require_linear(effects)


L_HALF = Method(
    "l-half",
    "Bayesian linear quantile regression with the L1/2 prior",
    HalfOptions,
    "qsim.fitters.mcmc.fitter:fit",
    analysis_defaults=UNTIL_CONVERGED,
)
