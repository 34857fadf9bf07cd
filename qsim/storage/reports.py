"""The files of a report. Its page lists its figures, which tells them from a user's own."""

import re
from contextlib import suppress
from pathlib import Path

PAGE, FIGURES = "report.html", "figures"

_LISTED = re.compile(rf"<code>{FIGURES}/([\w.-]+)\.pdf</code>")


def figure_files(folder: Path) -> set[Path]:
    """Those of the report in this folder, if it has one."""
    page = folder / PAGE
    names = _LISTED.findall(page.read_text(encoding="utf-8", errors="replace")) if page.is_file() else []
    return {folder / FIGURES / f"{name}.{suffix}" for name in names for suffix in ("pdf", "png")}


def remove_report(folder: Path) -> None:
    for file in (*figure_files(folder), folder / PAGE):
        file.unlink(missing_ok=True)
    with suppress(OSError):
        (folder / FIGURES).rmdir()  # only if nothing of the user's is left in it
