"""The keys of a study file. A scenario is checked after its lists have been expanded into a grid."""

import math
import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from qsim.fitters.contract import check_tau

MOST_REPLICATIONS = 10_000_000
MOST_ROWS = 10_000_000
MOST_TAUS = 200


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _expression(value: Any) -> Any:
    if isinstance(value, str) or (isinstance(value, int | float) and math.isfinite(value)):
        return value
    if isinstance(value, list):
        raise ValueError("a list cannot stand here; to vary this, name a parameter and make that a list")
    raise ValueError(
        f"expected a number or an expression; found {'nothing' if value is None else repr(value):.60}"
    )


def _count(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"expected a number; found {str(value).lower()}")
    return value


def _name(text: str) -> str:
    if not text.strip() or len(text) > 100 or re.search(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", text):
        raise ValueError("expected a name of 1 to 100 characters, on one line")
    return text


def _folder_name(text: str) -> str:
    if re.search(r"[/\\]", text) or not text.strip(". "):
        raise ValueError(f"'{text}' names the results folder, so it cannot be a path")
    return text


def _distinct(values: list[float]) -> list[float]:
    for value in values:
        if values.count(value) > 1:
            raise ValueError(f"{value:g} is listed twice")
    return sorted(values)


Expression = Annotated[Any, AfterValidator(_expression)]
Count = Annotated[int, BeforeValidator(_count)]
Name = Annotated[str, AfterValidator(_name)]
Names = Annotated[list[str], BeforeValidator(_listed)]
Tau = Annotated[float, AfterValidator(check_tau)]
Seconds = Annotated[float, Field(gt=0)]


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _skip_empty_sections(cls, values: Any) -> Any:
        """A section whose entries are all commented out reads as null."""
        if not isinstance(values, dict):
            return values
        sections = {name for name, spec in cls.model_fields.items() if spec.default in ({}, [])}
        return {key: value for key, value in values.items() if value is not None or key not in sections}


class StudySpec(Section):
    name: Annotated[Name, AfterValidator(_folder_name)] | None = None
    description: str = ""
    seed: Count = 1
    replications: Count = Field(100, ge=1, le=MOST_REPLICATIONS)
    tau: Annotated[
        list[Tau],
        Field(min_length=1, max_length=MOST_TAUS),
        BeforeValidator(_listed),
        AfterValidator(_distinct),
    ] = [0.5]
    formula: str | None = None
    functions: dict[str, Expression] = {}
    scenarios: list[dict[str, Any]] = Field(min_length=1)
    methods: list[Any] = Field(min_length=1)
    reference: Any = None
    metrics: Names = []
    timeout: Seconds | None = None
    slurm: dict[str, Any] | None = None


class MethodSpec(Section):
    """Every other key of a method is one of its options."""

    model_config = ConfigDict(extra="ignore")

    name: str
    label: Name | None = None
    formula: str | None = None
    scenarios: Names | None = None
    timeout: Seconds | None = None


class MapSpec(Section):
    column: str = "region"
    regions: Count | None = None
    file: str | None = None
    coordinates: tuple[str, str] = ("u", "v")


class ScenarioSpec(Section):
    name: Name
    formula: str | None = None
    map: MapSpec | None = None


class SimulatedSpec(ScenarioSpec):
    n: Count = Field(ge=2, le=MOST_ROWS)
    n_test: Count = Field(5_000, ge=1, le=MOST_ROWS)
    parameters: dict[str, Any] = {}
    informative: Any = None


class ResponseSpec(Section):
    location: Expression = None
    scale: Expression = None


class EquationsSpec(SimulatedSpec):
    covariates: dict[str, Expression] = {}
    correlation: Any = None
    functions: dict[str, Expression] = {}


class LocationScaleSpec(EquationsSpec):
    family: Literal["location-scale", "beta"] = "location-scale"
    location: Expression = 0
    scale: Expression = 1
    error: Expression = "normal"
    round: Annotated[float, Field(gt=0)] | None = None
    responses: dict[str, ResponseSpec] = {}
    error_correlation: Expression = None
    levels: dict[str, Tau] = {}


class BetaSpec(EquationsSpec):
    family: Literal["beta"]
    mean: Expression
    precision: Expression


class GeneratorSpec(SimulatedSpec):
    generator: str
    truth: str | None = None


class ResamplingSpec(ScenarioSpec):
    data: str
    resampling: str = "bootstrap"
    squeeze: bool = False
    categorical: Names = []
    numeric: Names = []
    missing: Names = []
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None


KINDS: dict[type[ScenarioSpec], str] = {
    LocationScaleSpec: "a location-scale scenario",
    BetaSpec: "a scenario with 'family: beta'",
    GeneratorSpec: "a scenario with a 'generator'",
    ResamplingSpec: "a scenario with 'data'",
}


def kind_of(keys: dict[str, Any]) -> type[ScenarioSpec]:
    if "data" in keys:
        return ResamplingSpec
    if "generator" in keys:
        return GeneratorSpec
    return BetaSpec if keys.get("family") == "beta" else LocationScaleSpec
