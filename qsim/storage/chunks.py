"""Join small pieces of a table, since Arrow's cost per call dwarfs its cost per row."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

import pyarrow as pa

Part = TypeVar("Part", pa.Table, pa.RecordBatch)

_CHUNK_BYTES = 1 << 20
_MOST_PARTS = 128  # a few columns of a record keep all of it in memory, which its size does not show


def gather(tables: Iterable[pa.Table], size: int) -> Iterator[pa.Table]:
    """Join small tables into ones of about `size` bytes."""
    return (pa.concat_tables(group).combine_chunks() for group in groups(tables, size))


def groups(parts: Iterable[Part], size: int = _CHUNK_BYTES) -> Iterator[list[Part]]:
    group, filled = [], 0
    for part in parts:
        group.append(part)
        filled += part.get_total_buffer_size()
        if filled >= size or len(group) >= _MOST_PARTS:
            yield group
            group, filled = [], 0
    if group:
        yield group
