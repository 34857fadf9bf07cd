"""The verdict on each finding, as tables."""

from typing import NamedTuple

from qsim.paper.evidence import INCONCLUSIVE, NOT_REPRODUCED, REPRODUCED, Claim, overall
from qsim.paper.findings import FINDINGS, Studies
from qsim.report.tables import Table, with_error


class Verdict(NamedTuple):
    number: int
    statement: str
    claims: list[Claim]

    @property
    def word(self) -> str:
        return overall([verdict for claim in self.claims for verdict in claim.verdicts])


def judge(studies: Studies) -> list[Verdict]:
    return [Verdict(number, text, claims(studies)) for number, (text, claims) in enumerate(FINDINGS, 1)]


def findings_table(verdicts: list[Verdict]) -> Table:
    rows = [(verdict.number, verdict.statement, verdict.word) for verdict in verdicts]
    return Table(["finding", "statement", "verdict"], rows, "Verdicts on the published findings")


def claims_table(verdicts: list[Verdict]) -> Table:
    rows = []
    for verdict in verdicts:
        for claim in verdict.claims:
            tally = "/".join(
                str(claim.verdicts.count(word)) for word in (REPRODUCED, INCONCLUSIVE, NOT_REPRODUCED)
            )
            weakest = claim.intervals[claim.weakest]
            value = with_error(weakest.estimate, weakest.mcse)
            rows.append((verdict.number, claim.text, claim.rule, tally, value, claim.weakest))
    return Table(
        ["finding", "claim", "must be", "yes/open/no", "weakest", "where"],
        rows,
        "The claims behind each verdict",
        "yes/open/no: the places whose 95% interval lies inside the claimed range, straddles its edge, or "
        "lies outside. weakest: the estimate (Monte Carlo standard error) in the least favourable place.",
    )


def evidence_table(verdicts: list[Verdict]) -> Table:
    """Every number that a verdict rests on."""
    rows = [
        (verdict.number, claim.text, claim.rule, place, *interval, claim.judge(interval))
        for verdict in verdicts
        for claim in verdict.claims
        for place, interval in claim.intervals.items()
    ]
    header = [
        "finding",
        "claim",
        "rule",
        "place",
        "estimate",
        "mcse",
        "lower",
        "upper",
        "replications",
        "verdict",
    ]
    return Table(header, rows)
