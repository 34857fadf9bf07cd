"""The table of a scenario's grids and true curves, which a report draws beside the estimates."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from qsim.metrics import CURVE_COLUMNS
from qsim.records.truth import Target
from qsim.simulate.equations import Equations
from qsim.simulate.resampling import Resampling
from qsim.study.sources import World


def curve_table(
    world: World, responses: Sequence[str], levels: Mapping[str, float], taus: Sequence[float]
) -> dict[str, list[Any]]:
    source, rows = world.source, list[dict[str, Any]]()
    for response in responses:
        parameters = source.parameters(response) if isinstance(source, Equations) else ()
        for tau in [levels[response]] if levels else taus:
            for parameter in (None, *parameters):
                rows += _curves(world, Target(response, tau, parameter))
        if isinstance(source, Resampling):
            values = source.data.response(response).tolist()
            rows.append({"response": response, "covariate": response, "kind": "response", "grid": values})
    return {name: [row.get(name) for row in rows] for name in CURVE_COLUMNS}


def _curves(world: World, target: Target) -> Iterator[dict[str, Any]]:
    source, truth = world
    for column, grid in source.grids.items():
        curve = truth.main_effect(target, column) if truth else None
        yield target._asdict() | {
            "covariate": column,
            "kind": grid.kind,
            "grid" if grid.kind == "curve" else "labels": grid.values.tolist(),
            "truth": None if curve is None else curve.tolist(),
            "slope": truth.slope(target, column) if truth else None,
        }
