"""Which runs wrote a study's results."""

import shlex

from qsim.errors import listing
from qsim.report.labels import in_words
from qsim.report.outcomes import Outcomes
from qsim.report.tables import Table

_FACTS = ("command", "qsim", "commit", "python", "packages", "system", "processor", "host")


def distinct_values(outcomes: Outcomes, fact: str) -> str:
    """All that the runs' records say of one fact, such as `commit`."""
    values = (run[fact] for run in outcomes.results.provenance if run.get(fact))
    return listing(dict.fromkeys(map(shlex.join if fact == "command" else in_words, values)))


def provenance_table(outcomes: Outcomes) -> Table:
    rows = [(fact, text) for fact in _FACTS if (text := distinct_values(outcomes, fact))]
    if runs := outcomes.results.provenance:
        ended = max((run["ended"] for run in runs if run.get("ended")), default="no run has ended")
        rows += [("runs", str(len(runs))), ("first started", runs[0]["started"]), ("last ended", ended)]
    rows.append(("CPU time of the fits", f"{outcomes.all_fits['seconds'].sum():,.0f} seconds"))
    return Table(["item", "value"], rows, "Runs that wrote these results")
