"""The options of boosting under each family, and their registry entries."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, field_validator

from qsim.fitters.contract import Method, Options
from qsim.syntax.formula import Effect, parse_effects

MOST_ITERATIONS = 100_000_000
USUAL_DESELECTION = 0.01
CONSTANT = "constant"


class PathOptions(Options):
    """What every family shares."""

    preset: Literal["paper"] | None = None
    """`paper` gives the method as the published software runs it."""
    nu: float = Field(0.1, gt=0, le=1)
    """The share of the best learner's fit that each iteration adds."""
    mstop: int | Literal["auto"] = "auto"
    """The number of iterations; `auto` tunes it on bootstrap folds."""
    folds: int = Field(25, ge=1, le=1_000)
    """Bootstrap folds for tuning."""
    max_mstop: int = Field(2_000_000, ge=1, le=MOST_ITERATIONS)
    """The longest path that tuning may try."""
    df: float = Field(1.0, gt=0)
    """Degrees of freedom of each penalised learner."""
    map_df: float | None = Field(None, gt=0)
    """Degrees of freedom of mrf() learners, if they are to differ from df."""
    dummy_intercept: bool = False
    """Give the learner of each two-valued covariate an intercept of its own."""
    deselect: float = Field(0.0, ge=0, lt=1)
    """Drop learners with less than this share of the fall in risk, and refit; `true` means 0.01."""
    prefer_empty: bool = True
    """Stop at 0 iterations unless the tuned model is clearly better than a constant."""

    @field_validator("mstop", mode="before")
    @classmethod
    def _check_mstop(cls, value: Any) -> Any:
        if value is None or value == "auto":
            return "auto"
        number = isinstance(value, int | float) and not isinstance(value, bool)
        if (
            (number or str(value).isdecimal())
            and 0 <= float(value) <= MOST_ITERATIONS
            and float(value) % 1 == 0
        ):
            return int(value)
        raise ValueError(f"must be auto or a whole number from 0 to {MOST_ITERATIONS:,}")

    @field_validator(
        "deselect", mode="before", json_schema_input_type=Annotated[float, Field(ge=0, lt=1)] | bool
    )
    @classmethod
    def _read_switch(cls, value: Any) -> Any:
        return {"true": USUAL_DESELECTION, "false": 0.0}.get(str(value).lower(), value)


class BoostingOptions(PathOptions):
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {"prefer_empty": False, "start": "median", "scale_step": False, "plateau": "minimum"}
    }

    start: Literal["quantile", "median"] = "quantile"
    """The constant that the path starts from: the tau-quantile of y, or its median."""
    scale_step: bool = True
    """Adapt the steps: to the spread of y, for any units, and to each reversal, which puts off a stall."""
    plateau: Literal["end", "minimum"] = "end"
    """Where the out-of-bag loss is flat to 0.01%, stop at the end of that stretch or at its exact minimum."""


BOOSTING = Method(
    "boosting",
    "Componentwise gradient boosting of the check loss, stopped on bootstrap folds",
    BoostingOptions,
    "qsim.fitters.boosting.quantile:fit",
)


class BetaOptions(PathOptions):
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {"prefer_empty": False, "stabilisation": "none", "start": "one-pass"}
    }

    precision: str | None = None
    """The terms of the log precision, such as `s(x1) + x2`, or `constant`; the mean's terms if not given."""
    stabilisation: Literal["information", "none", "mad", "l2"] = "information"
    """What divides each step: the Fisher information, nothing, or the gradient's MAD or root mean square."""
    start: Literal["likelihood", "one-pass"] = "likelihood"
    """The constants to start from: those of greatest likelihood, or gamboostLSS's step towards them."""

    @field_validator("precision", mode="before")
    @classmethod
    def _check_precision(cls, value: Any) -> Any:
        if value == 1 or str(value).lower() == CONSTANT:
            return CONSTANT
        if isinstance(value, str):
            value = value.strip().removeprefix("~")
            parse_effects(value)
        return value

    @field_validator("stabilisation", mode="before")
    @classmethod
    def _fold_case(cls, value: Any) -> Any:
        return str(value).lower()

    def precision_effects(self, of_mean: tuple[Effect, ...] = ()) -> tuple[Effect, ...]:
        if self.precision is None:
            return of_mean
        return () if self.precision == CONSTANT else parse_effects(self.precision)

    def own_terms(self) -> dict[str, tuple[Effect, ...]]:
        return {"precision": self.precision_effects()}


class LeastSquaresOptions(PathOptions):
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {"paper": {"prefer_empty": False}}

    transform: Literal["raw", "arcsine", "logit"] = "raw"
    """What is fitted: y itself, the arcsine of its root, or its logit."""


BETA_BOOSTING = Method(
    "beta-boosting",
    "Boosted beta regression of a share, with effects on its mean and on its precision",
    BetaOptions,
    "qsim.fitters.boosting.shares:fit_beta",
)
LEAST_SQUARES_BOOSTING = Method(
    "ls-boosting",
    "Boosted least squares of a response or a transformed share, with normal errors",
    LeastSquaresOptions,
    "qsim.fitters.boosting.shares:fit_least_squares",
)
