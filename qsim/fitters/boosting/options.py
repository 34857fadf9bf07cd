"""The options of boosting under each family, and their registry entries."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from pydantic import Field, field_validator

from qsim.fitters.contract import Method, Options

MOST_ITERATIONS = 100_000_000
USUAL_DESELECTION = 0.01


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

    @field_validator("deselect", mode="before")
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
    """Multiply each step by the spread of y, so that the fit does not depend on its units."""
    plateau: Literal["end", "minimum"] = "end"
    """Where the out-of-bag loss is flat to 0.01%, stop at the end of that stretch or at its exact minimum."""


BOOSTING = Method(
    "boosting",
    "Componentwise gradient boosting of the check loss, stopped on bootstrap folds",
    BoostingOptions,
    "qsim.fitters.boosting.quantile:fit",
)
