"""Try every formula on every scenario, so that a mismatch is found before any fit."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from qsim.errors import InputError, listing
from qsim.study.plan import MethodEntry, Scenario
from qsim.study.scenarios import formula_place
from qsim.syntax.document import Document
from qsim.syntax.formula import Formula


def check_formulas(
    document: Document, points: Mapping[Scenario, Document], entries: Sequence[MethodEntry]
) -> None:
    """Build every scenario, and every formula's terms on it."""
    for scenario in {scenario.world: scenario for scenario in points}.values():
        with points[scenario].at():
            scenario.world()
        with formula_place(document, points[scenario]).at("formula"):
            _check_formula(scenario, scenario.formula)
        for position, entry in enumerate(entries):
            for key, formula in _own_formulas(entry, scenario):
                with document.at("methods", position, key):
                    _check_formula(scenario, formula)


def _own_formulas(entry: MethodEntry, scenario: Scenario) -> Iterator[tuple[str, Formula]]:
    """A method's own model, and any terms that its options hold."""
    if not entry.runs_on(scenario):
        return
    if entry.formula:
        yield "formula", entry.formula
    for variant in entry.variants:
        for option, effects in variant.options.own_terms().items():
            yield option, replace(scenario.formula, effects=effects)


def _check_formula(scenario: Scenario, formula: Formula) -> None:
    from qsim.terms.design import SplineSettings, build_design

    data = scenario.world().source.typical()
    try:
        for response in formula.responses:
            data.response(response)
        for effect in formula.effects:
            if effect.kind == "mrf" and effect.columns[0] not in data.maps:
                has = f"; its map is on '{listing(data.maps)}'" if data.maps else "; add the key 'map'"
                raise InputError(f"{effect.name} needs a map of '{effect.columns[0]}'{has}")
        build_design(formula.effects, data, SplineSettings())
    except InputError as error:
        unread = "data" in scenario.values and not set(formula.columns) <= set(scenario.formula.columns)
        cause = f"{error} (only the columns of the scenario's own formula are read)" if unread else error
        raise InputError(f"the formula does not suit the scenario '{scenario.name}': {cause}") from None
