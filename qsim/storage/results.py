"""Read a study's results, finished or not."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qsim.errors import QsimError
from qsim.storage.columns import STATUSES
from qsim.storage.journal import Ignores
from qsim.storage.manifest import Manifest
from qsim.storage.provenance import read_provenance
from qsim.storage.snapshot import Snapshot, key_columns

if TYPE_CHECKING:
    import pandas as pd

PENDING, OK = -1, 0  # outcomes; the others are positions in STATUSES too
_ATTEMPTS = 5


class Counts(NamedTuple):
    """The fits of the latest config, by outcome."""

    planned: int
    ok: int
    failed: int
    timeout: int
    crashed: int
    pending: int

    @classmethod
    def of(cls, outcomes: np.ndarray) -> "Counts":
        found = (int(np.count_nonzero(outcomes == code)) for code in (*range(len(STATUSES)), PENDING))
        return cls(outcomes.size, *found)

    @property
    def unsuccessful(self) -> int:
        return self.failed + self.timeout + self.crashed


class Results:
    """A study's tables as they were when it was read.

    `fits`, `effects`, `estimates` and `truth` are whole pandas frames. `table` and `batches` read chosen
    columns and rows as Arrow.
    """

    def __init__(self, folder: Path, ignores: Ignores | None = None) -> None:
        self.folder = folder
        self._snapshot = _take_snapshot(folder, ignores)

    def __repr__(self) -> str:
        counts = self.counts()
        return f"<Results of '{self.name}' in {self.folder}: {counts.ok:,} of {counts.planned:,} fits ok>"

    @property
    def manifest(self) -> Manifest:
        return self._snapshot.manifest

    @property
    def name(self) -> str:
        return self.manifest.name

    @property
    def config(self) -> Mapping[str, Any]:
        return self.manifest.config

    @property
    def config_text(self) -> str:
        return self.manifest.config_text

    @property
    def scenario_axes(self) -> tuple[str, ...]:
        return self.manifest.scenario_axes

    @property
    def method_axes(self) -> tuple[str, ...]:
        return self.manifest.method_axes

    @property
    def keys(self) -> list[str]:
        return key_columns(self.manifest)

    @property
    def is_compact(self) -> bool:
        """Whether the Parquet files hold every row."""
        return self._snapshot.is_compact

    @cached_property
    def provenance(self) -> list[dict[str, Any]]:
        return read_provenance(self.folder)

    @cached_property
    def fits(self) -> "pd.DataFrame":
        return self._frame("fits")

    @cached_property
    def effects(self) -> "pd.DataFrame":
        return self._frame("effects")

    @cached_property
    def estimates(self) -> "pd.DataFrame":
        return self._frame("estimates")

    @cached_property
    def truth(self) -> "pd.DataFrame":
        return self.table("truth").sort_by("scenario_id").to_pandas()

    def columns(self, name: str) -> list[str]:
        return self._snapshot.schema(name).names

    def table(
        self, name: str, columns: Sequence[str] | None = None, where: Mapping[str, Any] | None = None
    ) -> pa.Table:
        """Some columns of the rows that match `where`, which gives a column a value or a list of them."""
        for _ in range(_ATTEMPTS):
            try:
                chunks = list(self.batches(name, columns, where))
            except _MovedError:
                continue
            empty = self._snapshot.schema(name).empty_table()
            return pa.concat_tables(chunks) if chunks else empty.select(columns or empty.column_names)
        raise _MovedError(self.folder)

    def batches(
        self, name: str, columns: Sequence[str] | None = None, where: Mapping[str, Any] | None = None
    ) -> Iterator[pa.Table]:
        """The rows of `table`, a few megabytes at a time."""
        if not all(journal.path.exists() for journal in self._snapshot.journals):
            self._snapshot = _take_snapshot(self.folder)  # the run has ended since
        where = where or {}
        try:
            for rows in self._snapshot.chunks(name, columns and list(dict.fromkeys([*columns, *where]))):
                for column, wanted in where.items():
                    values = list(wanted) if isinstance(wanted, list | tuple | set | range) else [wanted]
                    rows = rows.filter(pc.is_in(rows[column], pa.array(values, rows[column].type)))
                if len(rows):
                    yield rows.select(columns) if columns else rows
        except FileNotFoundError:
            raise _MovedError(self.folder) from None

    def outcomes(self, replications: int | None = None) -> np.ndarray:
        """The outcome of each of the manifest's cells (rows) in each replication (columns)."""
        rows = self.table("fits", ["cell", "replication", "status"])
        found = np.full(
            (len(self.manifest.cells), replications or self.manifest.replications), PENDING, np.int8
        )
        replication = rows["replication"].to_numpy() - 1
        inside = replication < found.shape[1]
        status = pc.index_in(rows["status"], pa.array(STATUSES)).to_numpy().astype(np.int8)
        np.maximum.at(found, (self._snapshot.positions(rows)[inside], replication[inside]), status[inside])
        return found

    def counts(self) -> Counts:
        return Counts.of(self.outcomes()[[cell.planned for cell in self.manifest.cells.values()]])

    def _frame(self, name: str) -> "pd.DataFrame":
        """A table in the config's order, whatever order its fits ended in."""
        rows = self.table(name)
        return rows.take(
            np.lexsort((rows["replication"].to_numpy(), self._snapshot.positions(rows)))
        ).to_pandas()


def read(folder: str | Path) -> Results:
    """Open the results that `qsim run` wrote, or is writing, to a folder."""
    return Results(Path(folder).expanduser())


class _MovedError(QsimError):
    def __init__(self, folder: Path) -> None:
        super().__init__(f"{folder} was compacted while it was being read; read it again")


def _take_snapshot(folder: Path, ignores: Ignores | None = None) -> Snapshot:
    for _ in range(_ATTEMPTS):
        try:
            return Snapshot(folder, ignores)
        except FileNotFoundError:
            continue
    raise _MovedError(folder)
