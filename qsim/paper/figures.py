"""The equivalents of the paper's Figures 1 to 9, and one of the inclusion that findings 10 and 11 concern."""

from collections.abc import Iterator, Mapping
from functools import partial

from qsim.paper.findings import LOCATION_SCALE, PART_II
from qsim.report.outcomes import Outcomes
from qsim.report.page import Picture
from qsim.report.study.over_tau import (
    DISTRIBUTIONS_KEY,
    MEANS_KEY,
    draw_distributions,
    draw_means,
    panel_rows,
)
from qsim.report.study.sections import ACCURACY, CENTRED_LOSS, EFFECT_COVERAGE
from qsim.report.study.selection import draw_inclusion, selection_shares

_KINDS = (
    (ACCURACY, draw_means, MEANS_KEY),
    (EFFECT_COVERAGE, draw_means, MEANS_KEY),
    (CENTRED_LOSS, draw_distributions, DISTRIBUTIONS_KEY),
)


def pictures(studies: Mapping[str, Outcomes]) -> Iterator[Picture]:
    for position, (name, outcomes) in enumerate(studies.items()):
        for number, (scale, draw, key) in enumerate(_KINDS, 3 * position + 1):
            yield Picture(
                f"figure-{number}-{name}-{scale.metric.replace('_', '-')}",
                f"Figure {number}, {name}: {scale.label}. {key}",
                partial(draw, outcomes, panel_rows(outcomes.fits), scale),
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
