"""Make a folder ready for a study, which may have grown or changed since the folder's last run."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from qsim.errors import InputError
from qsim.records.seed import fingerprint
from qsim.runner.design import CODE, Design
from qsim.runner.edits import Edit, describe_edits, find_edits, stored_fits
from qsim.storage import Entry, Manifest, is_study, read
from qsim.storage.columns import TABLES
from qsim.storage.compaction import compact_alone
from qsim.storage.presence import exclusively, present
from qsim.study import Study

StalePolicy = Literal["refuse", "discard", "keep"]


def adopt(study: Study, folder: Path, stale: StalePolicy = "refuse", run: str | None = None) -> None:
    """Make `folder` ready for the fits of `study`. `run` is the caller's own marker there, if it has one."""

    def is_needed() -> bool:
        if not is_study(folder):
            return True
        stored = Manifest.load(folder)
        grown = _merged(stored, Design(study, stored).manifest(), set(stored.cells))
        return fingerprint(stored.as_json()) != fingerprint(grown.as_json())

    def act() -> None:
        _adopt(study, folder, stale, is_shared=bool(present(folder).keys() - {run}))

    exclusively(folder, act, is_needed)


def check_folder(folder: Path) -> None:
    """Refuse a place where results would overwrite something else."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; --out takes a folder")
    taken = [name for name in (*TABLES, "fits.parquet") if (folder / name).exists()]
    if taken and not is_study(folder):
        raise InputError(f"{folder} has '{taken[0]}' but holds no qsim study; choose another --out")


def _adopt(study: Study, folder: Path, stale: StalePolicy, is_shared: bool) -> None:
    if not is_study(folder):
        Design(study).manifest().save(folder)
        compact_alone(folder)  # empty tables, so that other readers can open the folder at once
        return
    results = read(folder)
    stored, fits = results.manifest, stored_fits(results)
    edits = find_edits(stored, Design(study, stored).manifest(), fits)
    if edits and is_shared:
        raise InputError(
            f"{describe_edits(edits, folder)}\nAnother run is still adding to them; stop it first."
        )
    if edits:
        stored = _settle(edits, stored, folder, stale)
    if edits and stale == "discard":
        stored.save(folder)
        compact_alone(folder)
    # A dropped cell without fits can be forgotten, unless another run may be about to add some.
    kept = set(stored.cells) if is_shared else set(fits)
    _merged(stored, Design(study, stored).manifest(), kept).save(folder)


def _settle(edits: list[Edit], stored: Manifest, folder: Path, stale: StalePolicy) -> Manifest:
    """The stored manifest once the policy has been applied to the edits, or a refusal."""
    only_code = all(edit.kind == "method" and set(edit.changes) == {CODE} for edit in edits)
    if stale == "discard":
        gone = {edit.stored.id for edit in edits}
        kept = {name for name, cell in stored.cells.items() if gone.isdisjoint(cell.entries)}
        return _restricted(stored, kept)
    if stale == "keep" and only_code:
        code = {edit.stored.id: {CODE: edit.changes[CODE][1]} for edit in edits}
        methods = (
            replace(each, definition={**each.definition, **code.get(each.id, {})}) for each in stored.methods
        )
        return replace(stored, methods=tuple(methods))
    choices = [
        "undo the edit",
        "give what you edited a new name or label, to keep both versions",
        "use another --out",
        "pass --discard-stale to delete these fits and run them again",
    ]
    if only_code:
        choices.append("pass --keep-stale if the edit to the code leaves these results as they are")
    raise InputError(
        f"{describe_edits(edits, folder)}\nNothing was changed. You can\n  " + "\n  ".join(choices)
    )


def _union(first: Sequence[Any], second: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(dict.fromkeys([*first, *second]))


def _restricted(manifest: Manifest, names: set[str]) -> Manifest:
    cells = {name: cell for name, cell in manifest.cells.items() if name in names}
    used = {entry for cell in cells.values() for entry in cell.entries}
    return replace(
        manifest,
        scenarios=tuple(entry for entry in manifest.scenarios if entry.id in used),
        methods=tuple(entry for entry in manifest.methods if entry.id in used),
        cells=cells,
    )


def _merged(stored: Manifest, new: Manifest, kept: set[str]) -> Manifest:
    """The new manifest, with the `kept` cells that the config has dropped, and the axes that label them."""
    old = _restricted(stored, kept - set(new.cells))
    if not old.cells:
        return new

    def entries(first: Sequence[Entry], second: Sequence[Entry]) -> tuple[Entry, ...]:
        known = {entry.id for entry in first}
        return (*first, *(entry for entry in second if entry.id not in known))

    return replace(
        new,
        taus=tuple(sorted({*new.taus, *old.taus})),
        scenario_axes=_union(new.scenario_axes, old.scenario_axes),
        method_axes=_union(new.method_axes, old.method_axes),
        scenarios=entries(new.scenarios, old.scenarios),
        methods=entries(new.methods, old.methods),
        cells={**new.cells, **{name: cell._replace(planned=False) for name, cell in old.cells.items()}},
    )
