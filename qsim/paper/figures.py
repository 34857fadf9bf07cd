"""The equivalents of the paper's Figures 1 to 9, and one of the inclusion that findings 10 and 11 concern."""

from collections.abc import Iterator, Mapping
from functools import partial

from qsim.paper.findings import LOCATION_SCALE, PART_II
from qsim.report.outcomes import Outcomes
from qsim.report.page import Picture
from qsim.report.study.charts import draw_chart
from qsim.report.study.sections import ACCURACY, CENTRED_LOSS, EFFECT_COVERAGE
from qsim.report.study.selection import draw_inclusion, selection_shares


def pictures(studies: Mapping[str, Outcomes]) -> Iterator[Picture]:
    for position, (name, outcomes) in enumerate(studies.items()):
        for number, chart in enumerate((ACCURACY, EFFECT_COVERAGE, CENTRED_LOSS), 3 * position + 1):
            if outcomes.has(chart.metric):
                yield Picture(
                    f"figure-{number}-{name}-{chart.metric.replace('_', '-')}",
                    f"Figure {number}, {name}. {chart.caption}",
                    partial(draw_chart, outcomes, chart.marks(outcomes.fits), chart),
                )
    for name in (LOCATION_SCALE, PART_II):
        outcomes = studies[name]
        shares = selection_shares(outcomes)
        last = shares["scenario_id"].drop_duplicates().sort_values().iloc[-1]
        shares = shares[
            (shares["scenario_id"] == last) & shares["method_id"].isin(outcomes.leading_methods())
        ]
        caption = f"Inclusion of each effect beside the truth: {outcomes.scenario_labels[last]}."
        yield Picture(f"inclusion-{name}", caption, partial(draw_inclusion, outcomes, shares))
