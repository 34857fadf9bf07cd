"""The tables and journals of a folder at one moment, merged so that each fit counts once.

A fit is a cell in one replication. Its last record in the journals wins, over earlier ones and over
the tables. So it does no harm to run a fit twice, or to be killed halfway through a compaction.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from qsim.errors import InputError, QsimError, unknown
from qsim.storage.columns import OUTCOME, ROW_KEYS, TABLES, aside, merge_types, named_type
from qsim.storage.journal import BATCH, NESTED, Ignores, Journal, find_journals
from qsim.storage.manifest import Manifest

_CHUNK_BYTES = 4 << 20
_CHUNK_ROWS = {"fits": 16_384, "effects": 65_536, "estimates": 8_192, "truth": 8_192}
_MOST_PARTS = 128  # a few columns of a record keep all of it in memory, which its size does not show
_FIT = ("cell", "replication")
_SCAN = np.dtype([("code", np.int64), ("batch", np.int64), ("seconds", float), ("starts_record", bool)])


def table_file(folder: Path, table: str) -> Path:
    return folder / table / "part-0.parquet"


class _Index(NamedTuple):
    """What one pass over all journals finds out about their rows."""

    fits: np.ndarray  # sorted codes
    wanted: dict[Path, np.ndarray]
    seconds: dict[Path, np.ndarray]


class Snapshot:
    def __init__(self, folder: Path, ignores: Ignores | None = None) -> None:
        # Rows move from journals to tables, and the manifest knows of a row before it exists. Looking in
        # that order misses nothing, and fails with FileNotFoundError if a journal goes meanwhile.
        self.journals = find_journals(folder, ignores)
        files = {table: table_file(folder, table) for table in TABLES}
        self._tables = {table: _open(file) for table, file in files.items() if file.exists()}
        self.manifest = Manifest.load(folder)
        if "fits" in self._tables and len(self._tables) < len(TABLES):
            lost = next(file for table, file in files.items() if table not in self._tables)
            raise QsimError(f"{lost} is missing; restore it, or run the study in a new folder")

    @property
    def is_compact(self) -> bool:
        layouts = [_notes(file).get("layout") for file in self._tables.values()]
        return not self.journals and layouts == [self.manifest.layout] * len(TABLES)

    def schema(self, table: str) -> pa.Schema:
        if table not in TABLES:
            raise InputError(unknown("table", table, TABLES))
        manifest = self.manifest
        keys = manifest.scenario_keys if table == "truth" else manifest.cell_keys
        declared = {name: named_type(kind) for name, kind in manifest.columns.get(table, {}).items()}
        types = {} if table == "truth" else {**ROW_KEYS, **(OUTCOME if table == "fits" else {})}
        types |= declared
        ids = [name for name in (*keys.column_names, *types) if name in ("scenario_id", "method_id", "cell")]
        first = key_columns(manifest) if table != "truth" else keys.column_names
        found = merge_types(*(self._renamed(stored) for stored in self._stored_types(table)))
        names = [name for name in dict.fromkeys([*first, *types, *sorted(found)]) if name not in ids]
        types = found | types | _types(keys.schema)
        return pa.schema({name: types[name] for name in (*names, *ids)})

    def chunks(self, table: str, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """The merged rows, a few megabytes at a time."""
        schema = self.schema(table)
        for name in columns or ():
            if name not in schema.names:
                raise InputError(unknown(f"column of {table}", name, schema.names))
        schema = pa.schema([schema.field(name) for name in columns or schema.names])
        if table == "truth":
            yield self._conform(self._truth(), schema, "scenario_id")
            return
        needed = {*_FIT, *schema.names}
        for rows in self._table_rows(table, needed):
            if len(self._index.fits):
                rows = rows.filter(~_contains(self._index.fits, self._codes(rows)))
            yield self._conform(rows, schema, "cell")
        for journal in self._journals("fits"):
            for rows in self._journal_rows(journal, table, needed):
                yield self._conform(rows, schema, "cell")

    def positions(self, rows: pa.Table) -> np.ndarray:
        """The place of each row's cell in the manifest, or -1 where it has been discarded."""
        return pc.index_in(rows["cell"], self.manifest.cell_ids).fill_null(-1).to_numpy()

    def _codes(self, rows: pa.Table) -> np.ndarray:
        return self.positions(rows).astype(np.int64) << 32 | rows["replication"].to_numpy()

    def _journals(self, kind: str) -> list[Journal]:
        return [journal for journal in self.journals if journal.kind == kind]

    def _name(self, stored: str) -> str:
        is_axis = stored in self.manifest.scenario_axes or stored in self.manifest.method_axes
        return aside(stored) if is_axis else stored

    def _renamed(self, types: Mapping[str, pa.DataType]) -> dict[str, pa.DataType]:
        return {self._name(name): kind for name, kind in types.items()}

    def _table_types(self, table: str) -> dict[str, pa.DataType]:
        """A table's own columns, without those that were filled in from the manifest."""
        file = self._tables[table]
        derived = _notes(file).get("derived", ())
        return {name: kind for name, kind in _types(file.schema_arrow).items() if name not in derived}

    def _stored_types(self, table: str) -> Iterator[dict[str, pa.DataType]]:
        if table in self._tables:
            yield self._table_types(table)
        for journal in self._journals("truth" if table == "truth" else "fits"):
            if table in NESTED:
                yield {field.name: field.type.value_type for field in journal.schema.field(table).type}
            else:
                types = _types(journal.schema)
                yield {name: kind for name, kind in types.items() if name not in (BATCH, *NESTED)}

    def _table_rows(self, table: str, needed: Iterable[str]) -> Iterator[pa.Table]:
        if table in self._tables:
            names = [name for name in self._table_types(table) if self._name(name) in needed]
            for batch in self._tables[table].iter_batches(
                _CHUNK_ROWS[table], columns=names, use_threads=False
            ):
                yield pa.table(batch)

    def _journal_rows(self, journal: Journal, table: str, needed: set[str]) -> Iterator[pa.Table]:
        if table == "fits":
            names = [name for name in journal.schema.names if self._name(name) in needed]
        else:
            names = [*_FIT, "tau", "response", table]
        start = 0
        for records in _groups(journal.records(names), _CHUNK_BYTES):
            rows = pa.Table.from_batches(records).combine_chunks()
            span = slice(start, start := start + len(rows))
            if "seconds" in rows.column_names:
                place = rows.column_names.index("seconds")
                rows = rows.set_column(place, "seconds", [self._index.seconds[journal.path][span]])
            rows = rows.filter(self._index.wanted[journal.path][span])
            yield rows if table == "fits" else _unnest(rows, table, needed)

    @cached_property
    def _index(self) -> _Index:
        journals = self._journals("fits")
        scans = [self._scan(journal) for journal in journals]
        if not any(len(scan) for scan in scans):
            return _Index(np.empty(0, np.int64), {}, {})
        rows = np.concatenate(scans)
        record = np.cumsum(rows["starts_record"])
        fits, fit = np.unique(rows["code"], return_inverse=True)
        last = np.zeros(len(fits), dtype=int)
        np.maximum.at(last, fit, record)
        batch = np.unique(rows["batch"], return_inverse=True)[1]
        seconds = (np.bincount(batch, rows["seconds"]) / np.bincount(batch))[batch]

        def by_journal(values: np.ndarray) -> dict[Path, np.ndarray]:
            parts = np.split(values, np.cumsum([len(scan) for scan in scans])[:-1])
            return {journal.path: part for journal, part in zip(journals, parts, strict=True)}

        return _Index(fits, by_journal(record == last[fit]), by_journal(seconds))

    def _scan(self, journal: Journal) -> np.ndarray:
        parts = [np.empty(0, _SCAN)]
        for records in _groups(journal.records([*_FIT, "seconds", BATCH]), _CHUNK_BYTES):
            rows = pa.Table.from_batches(records)
            part = np.zeros(len(rows), _SCAN)
            part["code"], part["batch"], part["seconds"] = self._codes(rows), rows[BATCH], rows["seconds"]
            part["starts_record"][np.cumsum([0, *map(len, records[:-1])])] = True
            parts.append(part)
        return np.concatenate(parts)

    def _truth(self) -> pa.Table:
        """The true curves, each scenario and tau from its last source."""
        sources = list(gather(self._table_rows("truth", self.schema("truth").names), 1 << 62))
        for journal in self._journals("truth"):
            sources += map(pa.table, journal.records(journal.schema.names))
        seen: set[tuple[str, float]] = set()
        parts = []
        for rows in reversed(sources):
            keys = list(zip(rows["scenario_id"].to_pylist(), rows["tau"].to_pylist(), strict=True))
            parts.append(rows.filter(pa.array([key not in seen for key in keys], pa.bool_())))
            seen.update(keys)
        parts.append(pa.schema({"scenario_id": pa.string()}).empty_table())
        return pa.concat_tables(parts[::-1], promote_options="default")

    def _conform(self, rows: pa.Table, schema: pa.Schema, by: str) -> pa.Table:
        """Add the keys from the manifest, and nulls for what these rows lack. Discarded rows go."""
        keys = self.manifest.cell_keys if by == "cell" else self.manifest.scenario_keys
        places = pc.index_in(rows[by], self.manifest.cell_ids if by == "cell" else keys[by].combine_chunks())
        if places.null_count:
            rows, places = rows.filter(places.is_valid()), places.drop_null()
        stored = dict(zip(map(self._name, rows.column_names), rows.columns, strict=True))
        columns = []
        for field in schema:
            if field.name in keys.column_names:
                columns.append(keys[field.name].take(places))
            elif field.name in stored:
                columns.append(stored[field.name].cast(field.type, safe=False))
            else:
                columns.append(pa.nulls(len(rows), field.type))
        return pa.table(columns, schema=schema)


def key_columns(manifest: Manifest) -> list[str]:
    scenario, method = ("scenario", *manifest.scenario_axes), ("method", *manifest.method_axes)
    return [*scenario, "replication", *method, "tau", "response", "parameter"]


def gather(tables: Iterable[pa.Table], size: int) -> Iterator[pa.Table]:
    """Join small tables into ones of about `size` bytes."""
    return (pa.concat_tables(group).combine_chunks() for group in _groups(tables, size))


def _groups(parts: Iterable[Any], size: int) -> Iterator[list[Any]]:
    group, filled = [], 0
    for part in parts:
        group.append(part)
        filled += part.get_total_buffer_size()
        if filled >= size or len(group) >= _MOST_PARTS:
            yield group
            group, filled = [], 0
    if group:
        yield group


def _unnest(rows: pa.Table, table: str, needed: set[str]) -> pa.Table:
    nested = rows[table].combine_chunks()
    lists = dict(zip(nested.type.names, nested.flatten(), strict=True))
    parents = pc.list_parent_indices(next(iter(lists.values())))
    flat = rows.select([name for name in rows.column_names if name in needed]).take(parents)
    for name, values in lists.items():
        if name in needed:
            flat = flat.append_column(name, values.flatten())
    return flat


def _contains(ordered: np.ndarray, values: np.ndarray) -> np.ndarray:
    return ordered[np.searchsorted(ordered, values).clip(max=len(ordered) - 1)] == values


def _types(schema: pa.Schema) -> dict[str, pa.DataType]:
    return dict(zip(schema.names, schema.types, strict=True))


def _notes(file: pq.ParquetFile) -> dict:
    return json.loads((file.schema_arrow.metadata or {}).get(b"qsim", "{}"))


def _open(file: Path) -> pq.ParquetFile:
    try:
        return pq.ParquetFile(file, pre_buffer=False)
    except pa.ArrowInvalid as error:
        raise QsimError(f"{file} is damaged: {error}") from None
