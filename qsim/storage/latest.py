"""Which rows of the journals count.

A fit is a cell in one replication. Its last record in the journals wins, over earlier ones and over
the tables. So it does no harm to run a fit twice, or to be killed halfway through a compaction.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from qsim.storage.chunks import groups
from qsim.storage.journal import BATCH, Journal
from qsim.storage.manifest import Manifest

FIT = ("cell", "replication")

_SCAN = np.dtype([("fit", np.int64), ("batch", np.int64), ("seconds", float), ("starts_record", bool)])


class Latest:
    """What one pass over all journals finds out. `wanted` and `seconds` have a value for each row of each."""

    def __init__(self, journals: Sequence[Journal], manifest: Manifest) -> None:
        self._manifest = manifest
        scans = {journal.path: self._scan(journal) for journal in journals}
        rows = np.concatenate([np.empty(0, _SCAN), *scans.values()])
        record = np.cumsum(rows["starts_record"])
        self._fits, fit = np.unique(rows["fit"], return_inverse=True)
        last_record = np.zeros(len(self._fits), dtype=int)
        np.maximum.at(last_record, fit, record)
        self.wanted = _split_like(scans, record == last_record[fit])
        # The fits of a batch are made side by side, so they share its time equally.
        batch = np.unique(rows["batch"], return_inverse=True)[1]
        self.seconds = _split_like(scans, (np.bincount(batch, rows["seconds"]) / np.bincount(batch))[batch])

    def without_superseded(self, rows: pa.Table) -> pa.Table:
        """Those of a table's rows whose fit is in no journal."""
        if not len(self._fits):
            return rows
        fits = self._numbers(rows)
        nearest = np.searchsorted(self._fits, fits).clip(max=len(self._fits) - 1)
        return rows.filter(self._fits[nearest] != fits)

    def _numbers(self, rows: pa.Table) -> np.ndarray:
        """One number for each fit."""
        return self._manifest.positions(rows["cell"]).astype(np.int64) << 32 | rows["replication"].to_numpy()

    def _scan(self, journal: Journal) -> np.ndarray:
        parts = [np.empty(0, _SCAN)]
        for records in groups(journal.records([*FIT, "seconds", BATCH])):
            rows = pa.Table.from_batches(records)
            part = np.zeros(len(rows), _SCAN)
            part["fit"], part["batch"], part["seconds"] = self._numbers(rows), rows[BATCH], rows["seconds"]
            part["starts_record"][np.cumsum([0, *map(len, records[:-1])])] = True
            parts.append(part)
        return np.concatenate(parts)


def _split_like(scans: dict[Path, np.ndarray], values: np.ndarray) -> dict[Path, np.ndarray]:
    ends = np.cumsum([len(scan) for scan in scans.values()], dtype=int)
    return dict(zip(scans, np.split(values, ends)[:-1], strict=True))
