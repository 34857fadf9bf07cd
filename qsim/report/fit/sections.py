"""The sections of a report on fits, and their tables."""

import json
from functools import partial

from qsim.analysis import FitResult
from qsim.analysis.tables import coefficients_table
from qsim.records.fit import Fit
from qsim.report.fit import pictures, words
from qsim.report.fit.pictures import Results
from qsim.report.fit.selection import (
    selection_text,
    selections_by_name,
)
from qsim.report.page import Listing, Section
from qsim.report.tables import Table


def report_sections(results: Results) -> list[Section]:
    drawn = partial(pictures.made_by, results)
    correlations = [table for result in results.values() for table in words.correlation_tables(result)]
    headings = [words.heading(result, label) for label, result in results.items() if len(results) > 1]
    return [
        Section("Summary", [*headings, _status_table(results), *_notes(results)]),
        Section("Selection", [*drawn(pictures.inclusion), *_selection_tables(results)]),
        Section("Linear effects", [*drawn(pictures.forest), *_effect_tables(results)]),
        Section("Curves and surfaces", drawn(pictures.curves, pictures.surfaces)),
        Section("Regions and groups", drawn(pictures.maps, pictures.groups)),
        Section("Correlation", [*drawn(pictures.correlations), *correlations]),
        Section(
            "Computation",
            [*drawn(pictures.traces, pictures.tuning), *map(_settings, results, results.values())],
        ),
    ]


def _status_table(results: Results) -> Table:
    rows = [
        [label, words.level_name(result, fit, "τ"), _selected(fit), words.convergence(fit) or None]
        for label, result in results.items()
        for fit in words.distinct_fits(result)
    ]
    return Table(["fit", "level", "effects selected", "computation"], rows, "The fits")


def _selected(fit: Fit) -> str | None:
    if not fit.selections:
        return None
    return f"{sum(item.selected for item in fit.selections)} of {len(fit.selections)}"


def _notes(results: Results) -> list[str]:
    """A note that all results share is said once, and any other under its result's label."""
    found = {label: words.notes(result) for label, result in results.items()}
    return list(
        dict.fromkeys(
            note if all(note in others for others in found.values()) else f"{label}: {note}"
            for label, notes in found.items()
            for note in notes
        )
    )


def _selection_tables(results: Results) -> list[Table]:
    """The inclusion probabilities of one method beside the selections of another."""
    columns = {}
    for label, result in results.items():
        for fit in words.distinct_fits(result):
            level = words.level_name(result, fit, "τ")
            if fit.selections:
                columns[f"{label}, {level}" if len(results) > 1 else level] = selections_by_name(fit)
    names = dict.fromkeys(name for column in columns.values() for name in column)
    rows = [[name, *(selection_text(column.get(name)) for column in columns.values())] for name in names]
    return [Table(["effect", *columns], rows, "Inclusion probability, or whether selected")] if rows else []


def _effect_tables(results: Results) -> list[Table]:
    tables = []
    for label, result in results.items():
        linear = {fit: result.coefficients[fit] for fit in words.distinct_fits(result)}
        frame = coefficients_table(linear, result.several_responses)
        frame = frame.drop(columns=["effect", "tau"] if "parameter" in frame else "effect")
        if len(frame):
            note = (
                "In the data's units, with 95% intervals. Under s(x), this is the linear part of the curve."
            )
            tables.append(Table.of(frame.dropna(axis=1, how="all"), f"Linear effects of {label}", note))
    return tables


def _settings(label: str, result: FitResult) -> Listing:
    values = {"formula": result.formula, "method": result.method, "tau": result.taus, "seed": result.seed}
    lines = (
        f"{key}: {json.dumps(value, ensure_ascii=False)}"
        for key, value in (values | {**result.options}).items()
    )
    return Listing(f"Settings of {label}", "\n".join(lines))
