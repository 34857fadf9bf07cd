"""Find what an edit to the config has changed about stored fits, and say it.

A stored row stays if its labels still tell it apart: its grid value, method or scenario was merely
dropped. It is stale if the same labels would now stand for something else.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from qsim.records.seed import fingerprint
from qsim.runner.design import CODE
from qsim.storage import Entry, Manifest, Results

_MOST_LINES = 8


class Edit(NamedTuple):
    """A stored scenario or method that the config now defines otherwise."""

    kind: str
    stored: Entry
    changes: dict[str, tuple[Any, Any]]  # before and after, by key
    fits: int


def stored_fits(results: Results) -> dict[str, int]:
    """The number of stored fits in each cell that has any."""
    fits = results.table("fits", ["cell", "replication"]).group_by(["cell", "replication"]).aggregate([])
    return {row["values"]: row["counts"] for row in fits["cell"].value_counts().to_pylist()}


def find_edits(stored: Manifest, new: Manifest, fits: Mapping[str, int]) -> list[Edit]:
    """`fits` is what `stored_fits` gives. An entry without any may change freely."""
    by_entry: Counter[str] = Counter()
    for name, count in fits.items():
        for entry_id in stored.cells[name].entries:
            by_entry[entry_id] += count
    sides = (
        ("scenario", stored.scenarios, new.scenarios, stored.scenario_axes + new.scenario_axes),
        ("method", stored.methods, new.methods, stored.method_axes + new.method_axes),
    )
    edits = []
    for kind, old_entries, new_entries, axes in sides:
        successors = _by_name(new_entries)
        for name, entries in _by_name([entry for entry in old_entries if by_entry[entry.id]]).items():
            for entry, changes in _changes(entries, successors.get(name, []), axes):
                edits.append(Edit(kind, entry, changes, by_entry[entry.id]))
    return edits


def _changes(old: list[Entry], new: list[Entry], axes: Sequence[str]) -> Iterator[tuple[Entry, dict]]:
    """What has changed for each stored grid point of one scenario or method."""

    def labels(entry: Entry) -> str:
        return fingerprint([entry.values.get(axis) for axis in axes])

    if not new:
        return
    twins = {labels(entry): entry for entry in new}
    # A dropped grid point has no twin. It is stale if what all the points share has changed.
    varying = _varying(old) | _varying(new)
    shared = {
        key: change
        for key, change in _differences(old[0], new[0]).items()
        if key not in varying and set(key.split(".")).isdisjoint(axes)
    }
    for entry in old:
        twin = twins.get(labels(entry))
        if changes := _differences(entry, twin) if twin else shared:
            yield entry, changes


def _varying(entries: list[Entry]) -> set[str]:
    return {key for entry in entries[1:] for key in _differences(entries[0], entry)}


def _differences(first: Entry, second: Entry) -> dict[str, tuple[Any, Any]]:
    if first.definition == second.definition:
        return {}
    before, after = _flat(first.definition), _flat(second.definition)
    pairs = {key: (before.get(key), after.get(key)) for key in sorted({*before, *after})}
    return {key: (old, new) for key, (old, new) in pairs.items() if old != new}


def _flat(definition: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested keys joined by dots."""
    flat: dict[str, Any] = {}
    for key, value in definition.items():
        if isinstance(value, Mapping) and value:
            flat |= _flat(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = list(value) if isinstance(value, tuple) else value
    return flat


def _by_name(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    found = defaultdict(list)
    for entry in entries:
        found[entry.name].append(entry)
    return found


def describe_edits(edits: list[Edit], folder: Path) -> str:
    fits: Counter[str] = Counter()
    for edit in edits:
        changes = "; ".join(_describe(key, *change) for key, change in edit.changes.items())
        fits[f"{edit.kind} '{edit.stored.name}': {changes}"] += edit.fits
    lines = [f"  {line} ({count:,} stored)" for line, count in fits.items()]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"  and {len(lines) - _MOST_LINES} more"]
    return "\n".join([f"the study was edited, so fits in {folder} are stale:", *lines])


def _describe(key: str, before: Any, after: Any) -> str:
    if key == CODE:
        return "its code has changed"
    if key.startswith(("contents.", "metrics.")) and before and after:  # digests, which would say nothing
        return f"the content of its {key.partition('.')[2]} has changed"
    key = key.removeprefix("options.")
    old, new = ("unset" if value is None else repr(value) for value in (before, after))
    return f"{key} was {old}, is now {new}"
