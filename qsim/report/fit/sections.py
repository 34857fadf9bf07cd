"""Which figures and tables a report on fits has, and in what order."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from matplotlib.figure import Figure

from qsim.analysis import FitResult
from qsim.analysis.tables import coefficients_table
from qsim.records.fit import Fit
from qsim.report.fit import words
from qsim.report.fit.curves import curve_figure, overview_figure, surface_figure
from qsim.report.fit.regions import levels_figure, map_figure
from qsim.report.fit.selection import (
    MOST_ROWS,
    correlation_figure,
    forest_figure,
    forest_rows,
    inclusion_figure,
    selection_text,
    selections_by_name,
)
from qsim.report.fit.traces import trace_figure, tuning_figure
from qsim.report.fit.views import View, all_views
from qsim.report.page import Block, Listing, Picture, Section
from qsim.report.tables import Table

Results = Mapping[str, FitResult]  # by label
Named = Iterator[tuple[str, Picture]]  # under the name that `plot` takes
Maker = Callable[[Results, str], Named]  # takes a response

CURVES_PER_FIGURE = 5
MOST_ABREAST = 4  # panels in a row that holds all views of one curve

_CURVE_CAPTION = (
    "the linear and the smooth part together, centred over the data, whose spread the ticks show. A "
    "pointwise band covers each point with 95% probability, and a simultaneous band the whole curve."
)


def report_sections(results: Results) -> list[Section]:
    def drawn(*makers: Maker) -> list[Block]:
        return [picture for _, picture in _pictures(results, makers)]

    correlations = [table for result in results.values() for table in words.correlation_tables(result)]
    headings = [words.heading(result, label) for label, result in results.items() if len(results) > 1]
    return [
        Section("Summary", [*headings, _status_table(results), *_notes(results)]),
        Section("Selection", [*drawn(_inclusion), *_selection_tables(results)]),
        Section("Linear effects", [*drawn(_forest), *_effect_tables(results)]),
        Section("Curves and surfaces", drawn(_curves, _surfaces)),
        Section("Regions and groups", drawn(_maps, _groups)),
        Section("Correlation", [*drawn(_correlations), *correlations]),
        Section("Computation", [*drawn(_traces, _tuning), *map(_settings, results, results.values())]),
    ]


def named_pictures(results: Results) -> dict[str, Picture]:
    """The report's figures, and each curve alone under its effect's name."""
    effects = (_curves, _forest, _inclusion, _surfaces, _maps, _groups, _single_curves)
    return dict(_pictures(results, (*effects, _correlations, _traces, _tuning)))


def _responses(results: Results) -> list[str]:
    return list(dict.fromkeys(name for result in results.values() for name in result.data.response_names))


def _pictures(results: Results, makers: Sequence[Maker]) -> Named:
    responses = _responses(results)
    for maker in makers:
        for response in responses:
            for name, picture in maker(results, response):
                if len(responses) > 1 and maker is not _correlations:
                    name = f"{name} of {response}"
                    picture = replace(picture, caption=f"{response}. {picture.caption}")
                yield name, replace(picture, name=name)


def _terms(results: Results, response: str, kind: str) -> dict[str, tuple[tuple[str, ...], list[View]]]:
    """The effects of one kind by name, each with its columns and the views that have it."""
    found: dict[str, tuple[tuple[str, ...], list[View]]] = {}
    for view in all_views(results, response):
        for term in view.model.design.terms:
            if term.name.startswith(f"{kind}("):
                found.setdefault(term.name, (term.columns, []))[1].append(view)
    return found


def _named(name: str, caption: str, draw: Callable[[], Figure]) -> tuple[str, Picture]:
    return name, Picture(name, caption, draw)


def _curves(results: Results, response: str) -> Named:
    views = all_views(results, response)
    if len(views) > MOST_ABREAST or len(results) > 1:
        yield from _single_curves(results, response)
        return
    columns = [columns[0] for columns, _ in _terms(results, response, "sm").values()]
    size = CURVES_PER_FIGURE * (3 if len(views) == 1 else 1)
    for start in range(0, len(columns), size):
        part = columns[start : start + size]
        name = f"curves {start // size + 1}" if start else "curves"
        yield _named(
            name, f"The effects of {', '.join(part)}: {_CURVE_CAPTION}", partial(overview_figure, views, part)
        )


def _single_curves(results: Results, response: str) -> Named:
    for (column,), views in _terms(results, response, "sm").values():
        caption = f"The effect of {column}: {_CURVE_CAPTION}"
        yield _named(f"s({column})", caption, partial(curve_figure, views, column))


def _surfaces(results: Results, response: str) -> Named:
    for name, (columns, views) in _terms(results, response, "te").items():
        caption = f"{name}, with the other terms in these two columns. Dots show where there are data."
        yield _named(name, caption, partial(surface_figure, views, columns))


def _maps(results: Results, response: str) -> Named:
    for name, ((column,), views) in _terms(results, response, "mrf").items():
        outlined = all(view.result.data.maps[column].outlines for view in views)
        caption = f"{name}, centred over the regions."
        if any(view.model.deviations is not None for view in views):
            caption += f" A {'dot' if outlined else 'thick rim'} marks a 95% interval that excludes zero."
        if not outlined:
            caption += (
                " A .gra file has no outlines, so regions are placed by their neighbours alone; fit with a "
                ".bnd file, a shapefile or GeoJSON for a true map."
            )
        yield _named(name, caption, partial(map_figure, views, name))
        caption = f"{name}: each region, with its 95% interval where the method has one."
        yield _named(f"{name} ranked", caption, partial(levels_figure, views, name))


def _groups(results: Results, response: str) -> Named:
    for name, (_, views) in _terms(results, response, "re").items():
        caption = f"{name}: each group against their mean, with its 95% interval where the method has one."
        yield _named(name, caption, partial(levels_figure, views, name))


def _forest(results: Results, response: str) -> Named:
    views = all_views(results, response)
    if count := len({name for view in views for name in forest_rows(view)}):
        caption = "Linear effects, with 95% intervals where the method has them."
        caption += f" These are the {MOST_ROWS} largest of {count:,}." if count > MOST_ROWS else ""
        yield _named("forest", caption, partial(forest_figure, views))


def _inclusion(results: Results, response: str) -> Named:
    fits = [fit for result in results.values() for fit in result.fits if fit.response == response]
    if count := len({name for fit in fits for name in selections_by_name(fit)}):
        caption = "Inclusion probabilities over τ. For a method without them, whether it selected the effect."
        caption += f" These are the {MOST_ROWS} most included of {count:,}." if count > MOST_ROWS else ""
        yield _named("inclusion", caption, partial(inclusion_figure, results, response))


def _correlations(results: Results, response: str) -> Named:
    for label, result in results.items():
        if response == result.data.response_names[0] and (matrices := words.correlations(result)):
            name = "correlation" if len(results) == 1 else f"correlation {label}"
            caption = f"{label}: the posterior mean correlation of the responses' errors."
            yield _named(name, caption, partial(correlation_figure, matrices, result.data.response_names))


def _traces(results: Results, response: str) -> Named:
    for label, result in results.items():
        views = [view for view in all_views({label: result}, response) if view.model.deviations is not None]
        if views := [view for view in views if "rhat_max" in view.fit.diagnostics]:
            caption = (
                f"{label}: the draws that mix worst. Chains that have converged overlap, and do not drift."
            )
            yield _named(
                "traces" if len(results) == 1 else f"traces {label}", caption, partial(trace_figure, views)
            )


def _tuning(results: Results, response: str) -> Named:
    for label, result in results.items():
        views = {view.fit: view for view in all_views({label: result}, response)}.values()
        if tuned := [view for view in views if "out_of_bag_loss" in view.fit.arrays]:
            caption = (
                f"{label}: the mean out-of-bag loss, each fold's (grey, shifted), and the stop (dotted)."
            )
            name = "tuning" if len(results) == 1 else f"tuning {label}"
            yield _named(name, caption, partial(tuning_figure, tuned))


def _status_table(results: Results) -> Table:
    rows = [
        [label, words.level_name(result, fit, "τ"), _selected(fit), words.convergence(fit) or None]
        for label, result in results.items()
        for fit in words.distinct_fits(result)
    ]
    return Table(["fit", "level", "effects selected", "computation"], rows, "The fits")


def _selected(fit: Fit) -> str | None:
    return (
        f"{sum(item.selected for item in fit.selections)} of {len(fit.selections)}"
        if fit.selections
        else None
    )


def _notes(results: Results) -> list[str]:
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
    columns = {
        ", ".join([label] * (len(results) > 1) + [words.level_name(result, fit, "τ")]): selections_by_name(
            fit
        )
        for label, result in results.items()
        for fit in words.distinct_fits(result)
        if fit.selections
    }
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
