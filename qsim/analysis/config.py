"""An analysis as the command line gives it: by flags, by a YAML file, or by flags over a file."""

import re
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, WithJsonSchema

from qsim.analysis.request import DEFAULT_METHOD, DEFAULT_TAU, Request, quantile_levels
from qsim.errors import InputError
from qsim.fitters.contract import OptionError
from qsim.readers import ReadOptions
from qsim.syntax.document import Document, beside, read_document
from qsim.syntax.formula import Formula, parse_formula
from qsim.syntax.sections import TAUS_SCHEMA, TableKeys
from qsim.syntax.yaml_reader import Keys

CONFIG_SUFFIXES = (".yaml", ".yml")


class MethodEntry(BaseModel):
    """A method, with its options as further keys."""

    model_config = ConfigDict(extra="allow", defer_build=True, use_attribute_docstrings=True)

    name: str
    """A method of `qsim methods`, or a plug-in as `file.py:function`."""
    label: str | None = None
    """Names its folder, so that a method can appear twice."""


def _entry_of_name(value: Any) -> Any:
    return {"name": value} if isinstance(value, str) else value


class FitConfig(TableKeys):
    data: str | None = None
    """The table. Paths start at the config's folder."""
    formula: str | None = None
    """The model, such as `y ~ s(age) + sex + mrf(district)`."""
    tau: Annotated[Any, WithJsonSchema(TAUS_SCHEMA)] = DEFAULT_TAU
    """The quantile levels."""
    maps: dict[str, str] = {}
    """A map file for each mrf() column."""
    method: str | None = None
    """A method of `qsim methods`, or a plug-in as `file.py:function`. By default `nbpss`."""
    options: dict[str, Any] = {}
    """Options of the method, or of every one of `methods`."""
    methods: list[
        Annotated[MethodEntry, BeforeValidator(_entry_of_name, json_schema_input_type=str | MethodEntry)]
    ] = []
    """Several methods, each saved in a folder named after its label."""
    seed: int = 1
    """The seed of all random draws."""
    rearrange: bool | None = None
    """Sort each row's quantiles, so that they never cross. On unless the method has `preset: paper`."""


@dataclass(frozen=True, eq=False)
class Analysis:
    data: Path
    maps: Mapping[str, Path]
    reading: ReadOptions
    requests: Mapping[Path, Request]  # by the folder that each is saved in


def plan_analysis(file: Path, flags: Mapping[str, Any], out: Path) -> Analysis:
    """Check everything but the data. `file` is a table or a config, and `flags` has the config's keys."""
    is_config = file.suffix.lower() in CONFIG_SUFFIXES
    if not is_config and flags.get("data"):
        raise InputError(f"--data goes with a config, and {file} is already the data")
    document = read_document(file) if is_config else Document({})
    written = document.validate(FitConfig)
    flags = {key: value for key, value in flags.items() if value not in (None, [], {})}
    config = written.model_copy(update=flags)
    named = flags.get("data") or (written.data and beside(document.folder, written.data))
    data = named if is_config else file
    if not data:
        raise InputError(f"{file} names no table; add `data: FILE` or give --data")
    if not config.formula:
        raise InputError('a formula is needed, such as --formula "y ~ s(x) + z"')

    def place(key: str) -> AbstractContextManager[Any]:
        return nullcontext() if key in flags else document.at(key)

    with place("formula"):
        formula = parse_formula(config.formula)
    with place("tau"):
        config = config.model_copy(update={"tau": quantile_levels(config.tau)})
    maps = {column: beside(document.folder, name) for column, name in written.maps.items()}
    maps |= {column: Path(name) for column, name in flags.get("maps", {}).items()}
    requests = _requests(document, written, config, formula, out)
    return Analysis(Path(data), maps, ReadOptions(**config.reading), requests)


def _requests(
    document: Document, written: FitConfig, config: FitConfig, formula: Formula, out: Path
) -> dict[Path, Request]:
    if written.method and written.methods:
        raise document.error(("method",), "give `method` or `methods`, not both")
    entries: dict[Keys, MethodEntry] = {
        ("methods", index): entry for index, entry in enumerate(written.methods)
    }
    chosen = {
        at: entry for at, entry in entries.items() if config.method in (None, entry.label or entry.name)
    }
    single = MethodEntry(name=config.method or DEFAULT_METHOD)
    flagged = config.options if config.options is not written.options else {}
    requests: dict[Path, Request] = {}
    for at, entry in (chosen or {("method",): single}).items():
        own = entry.model_extra or {}
        given = {**written.options, **own, **flagged}
        try:
            request = Request.of(
                formula,
                entry.name,
                given,
                config.tau,
                config.seed,
                config.rearrange,
                entry.label,
                document.folder,
            )
        except InputError as error:
            option = error.option if isinstance(error, OptionError) else None
            if option in flagged or (not chosen and option is None and config.method != written.method):
                raise
            where = (*at, option) if option in own else ("options", option) if option in given else at
            raise document.error(where, str(error)) from None
        folder = out / re.sub(r"[^\w-]+", "-", request.label).lower() if len(entries) > 1 else out
        if folder in requests:
            raise document.error(at, f"two methods are labelled '{request.label}'; give one a `label`")
        requests[folder] = request
    return requests
