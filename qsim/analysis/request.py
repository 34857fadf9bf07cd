"""What a user asks to have fitted, checked before any data are read."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from qsim.errors import InputError
from qsim.fitters.contract import Method, Options, check_tau
from qsim.fitters.registry import find_method
from qsim.fitters.requirements import require_varying
from qsim.readers import Loaded, ReadOptions, read_dataset
from qsim.readers.datasets import MapSource
from qsim.syntax.formula import Formula

DEFAULT_METHOD = "nbpss"
DEFAULT_TAU = 0.5
MOST_LEVELS = 199


@dataclass(frozen=True, eq=False)
class Request:
    """A method with its options, at some quantile levels."""

    formula: Formula
    method: Method
    given: Mapping[str, Any]  # the options as the user wrote them
    options: Options
    taus: tuple[float, ...]
    seed: int = 1
    rearrange: bool = True
    label: str = ""

    @classmethod
    def of(
        cls,
        formula: Formula,
        method: str,
        given: Mapping[str, Any],
        tau: Any = DEFAULT_TAU,
        seed: int = 1,
        rearrange: bool | None = None,
        label: str | None = None,
        folder: Path = Path(),
    ) -> "Request":
        found = find_method(method, folder, given)
        options = found.resolve({**found.analysis_defaults, **given})
        taus = quantile_levels(tau)
        if getattr(options, "levels", None) and len(taus) > 1:
            raise InputError("`levels` gives each response its own tau, so give it or several tau, not both")
        if rearrange is None:
            rearrange = getattr(options, "preset", None) != "paper"
        return cls(formula, found, dict(given), options, taus, seed, rearrange, label or found.name)


def quantile_levels(tau: Any) -> tuple[float, ...]:
    """Distinct levels in ascending order, from a number, several numbers, or text such as "0.1,0.5"."""
    parts: Iterable[Any] = tau.replace(",", " ").split() if isinstance(tau, str) else np.ravel(tau)
    try:
        numbers = [float(part) for part in parts]
    except (TypeError, ValueError):
        raise InputError(f"tau must be numbers such as 0.1,0.5,0.9, not '{tau}'") from None
    if isinstance(tau, str) and tau.startswith("0,"):
        raise InputError(f"tau needs decimal points, as in 0.1,0.5,0.9, not '{tau}'")
    # Rounding turns the 0.15000000000000002 of numpy.arange back into the level that was meant.
    levels = sorted({check_tau(round(number, 12)) for number in numbers})
    if not 1 <= len(levels) <= MOST_LEVELS:
        raise InputError(f"tau takes from 1 to {MOST_LEVELS} levels, not {len(levels)}")
    return tuple(levels)


def read_for(
    requests: Sequence[Request], source: Any, maps: Mapping[str, MapSource], options: ReadOptions
) -> Loaded:
    """Read the columns of the formula and of any terms in the options, each as the kind that they need."""
    further = (effects for request in requests for effects in request.options.own_terms().values())
    formula = replace(requests[0].formula, effects=tuple(chain(requests[0].formula.effects, *further)))
    for effect in formula.effects:
        if effect.kind == "mrf" and effect.columns[0] not in maps:
            raise InputError(f"{effect.name} needs a map; give it as --map {effect.columns[0]}=FILE")
    numbers, groups = formula.number_columns, dict.fromkeys(formula.group_columns, ())
    loaded = read_dataset(
        source, formula.responses, formula.columns, maps, options, numbers=numbers, groups=groups
    )
    for response in formula.responses:
        require_varying(loaded.data.response(response), response)
    return loaded
