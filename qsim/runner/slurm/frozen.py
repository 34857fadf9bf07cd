"""A frozen plan: the study as it was at submission, and which array task does what."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from qsim.records.seed import fingerprint
from qsim.runner.design import Design
from qsim.writers.files import read_json, replacing, write_json

_PLAN, _OWNERS = "plan.json", "owners.npz"


@dataclass(frozen=True, eq=False)
class Plan:
    config: dict[str, Any]
    config_folder: str
    only: list[Any]
    design: str  # its fingerprint, which covers the plug-ins and data files too
    strands: list[str]
    replications: list[int]
    retry_failed: bool
    owners: np.ndarray  # (strands, replications): the array task, from 1; 0 for none

    @classmethod
    def of(cls, design: Design, retry_failed: bool, owners: np.ndarray) -> "Plan":
        study = design.study
        return cls(
            config=dict(study.config),
            config_folder=str(study.folder.absolute()),
            only=list(study.only),
            design=design.fingerprint,
            strands=_strand_names(design),
            replications=list(study.replications),
            retry_failed=retry_failed,
            owners=owners,
        )

    def save(self, submission: Path) -> None:
        write_json(submission / _PLAN, {key: value for key, value in vars(self).items() if key != "owners"})
        with replacing(submission / _OWNERS) as draft, draft.open("wb") as file:
            np.savez_compressed(file, owners=self.owners)

    @classmethod
    def load(cls, submission: Path) -> "Plan":
        with np.load(submission / _OWNERS) as arrays:
            return cls(**read_json(submission / _PLAN), owners=arrays["owners"])

    def covered(self, tasks: list[int], design: Design) -> np.ndarray:
        """Which of a later design's tasks these array tasks will do."""
        theirs = np.pad(np.isin(self.owners, tasks), (0, 1))  # a last row and column for what is new
        row = {name: index for index, name in enumerate(self.strands)}
        column = {number: index for index, number in enumerate(self.replications)}
        rows = [row.get(name, -1) for name in _strand_names(design)]
        return theirs[np.ix_(rows, [column.get(number, -1) for number in design.study.replications])]


def _strand_names(design: Design) -> list[str]:
    return [fingerprint(sorted(strand.cells))[:14] for strand in design.strands]
