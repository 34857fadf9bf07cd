"""Turn the three stored runs into the paper's tables, figures and verdicts."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from qsim.paper.evidence import Rows
from qsim.paper.figures import pictures
from qsim.paper.findings import STUDIES
from qsim.paper.verdicts import claims_table, evidence_table, findings_table, judge
from qsim.report.outcomes import Outcomes
from qsim.report.page import save_picture
from qsim.report.study.provenance import distinct_values
from qsim.report.summary import summary_table, summary_text
from qsim.report.tables import Table
from qsim.writers.files import write_text

PNG_DPI = 160  # the PDFs are for print, and these files are kept in the repository
METRICS = ("accuracy", "effect_mse", "effect_bias", "effect_coverage", "loss", "centred_loss")


def run_studies(runs: Path, jobs: int | None, replications: int | None) -> int:
    """Do what `runs`/STUDY lacks of each study, and return the number of fits that failed."""
    from qsim.runner.local import run
    from qsim.study import configs_folder

    results = (run(configs_folder() / f"{name}.yaml", runs / name, jobs, replications) for name in STUDIES)
    return sum(result.counts().unsuccessful for result in results)


def write_reproduction(runs: Path, out: Path, command: str, replications: int | None = None) -> str:
    """Read `runs`/STUDY, up to `replications` of each; write to `out`; and return the verdicts to print."""
    studies = {name: Outcomes(runs / name, replications=replications) for name in STUDIES}
    verdicts = judge({name: Rows.of(outcomes) for name, outcomes in studies.items()})
    tables = [_runs_table(studies), findings_table(verdicts), claims_table(verdicts)]
    page = ["# The study of Rappl et al., run again", f"Written by `{command}`."]
    page += [table.render("markdown") for table in (*tables, _provenance_table(studies))]
    for picture in pictures(studies):
        png = save_picture(picture, out / "figures" / picture.name, PNG_DPI)
        page.append(f"![{picture.name}](figures/{png.name})\n\n{picture.caption}")
    files = {
        "README.md": "\n\n".join(map(str.rstrip, page)) + "\n",
        "verdicts.csv": evidence_table(verdicts).render("csv"),
    }
    for name, outcomes in studies.items():
        files[f"{name}.csv"] = summary_text(outcomes, format="csv")
        files[f"{name}.md"] = summary_table(outcomes, "performance", metrics=METRICS).render("markdown")
    for name, text in files.items():
        write_text(out / name, text)
    return "\n".join(table.render() for table in (tables[0], tables[2], tables[1]))


def _runs_table(studies: Mapping[str, Outcomes]) -> Table:
    def counts(fits: pd.DataFrame) -> tuple:
        failed, minutes = (fits["status"] != "ok").sum(), round(fits["seconds"].sum() / 60, 1)
        return fits["replication"].nunique(), len(fits), failed, fits["unconverged"].sum(), minutes

    rows = [(name, *counts(outcomes.fits), outcomes.pending) for name, outcomes in studies.items()]
    return Table(
        ["study", "replications", "fits", "failed", "unconverged", "CPU minutes", "pending"], rows, "Runs"
    )


def _provenance_table(studies: Mapping[str, Outcomes]) -> Table:
    keys = ["qsim", "commit", "processor"]  # no command lines: this page is shared, and they name folders
    rows = [(name, *(distinct_values(outcomes, key) for key in keys)) for name, outcomes in studies.items()]
    return Table(["study", *keys], rows, "Provenance of the fits")
