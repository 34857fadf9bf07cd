"""A report: one HTML file that needs no other, and its figures again as PDF and PNG."""

import base64
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from qsim.report.style import styled
from qsim.report.tables import Table

PRINT_DPI = 300


@dataclass(frozen=True)
class Picture:
    """A figure that is drawn only when it is saved, so that a report holds one at a time."""

    name: str  # of its files; any text will do
    caption: str
    draw: Callable[[], Figure]


@dataclass(frozen=True)
class Listing:
    """Text to show as it is, such as a config."""

    caption: str
    text: str


Block = str | Table | Picture | Listing  # a string is a paragraph


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


def save_picture(picture: Picture, stem: Path, dpi: int = PRINT_DPI) -> Path:
    """Write `stem`.pdf and `stem`.png, and return the latter."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    png = stem.with_name(f"{stem.name}.png")
    with styled():
        figure = picture.draw()
        figure.savefig(png, dpi=dpi)
        figure.set_layout_engine("none")  # the layout is half the cost of drawing, and is now known
        figure.savefig(png.with_suffix(".pdf"), dpi=dpi, metadata={"CreationDate": None})
    return png


class _Gallery:
    """Saves a report's pictures, each under a safe name of its own."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._taken: set[str] = set()

    def add(self, picture: Picture) -> dict[str, Any]:
        name = base = re.sub(r"[^\w.]+", "-", picture.name.lower())[:80].strip("-.") or "figure"
        while name in self._taken:
            name = f"{base}-{len(self._taken) + 1}" if name == base else f"{name}x"
        self._taken.add(name)
        png = save_picture(picture, self._folder / name)
        return {"number": len(self._taken), "name": name, "png": base64.b64encode(png.read_bytes()).decode()}


def write_page(directory: Path, title: str, lead: str, sections: Sequence[Section]) -> Path:
    """Write `directory`/report.html and `directory`/figures/. A section without blocks is left out."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("qsim.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    html = environment.get_template("page.html").render(
        title=title,
        lead=lead,
        sections=[section for section in sections if section.blocks],
        kind=lambda block: type(block).__name__,
        save=_Gallery(directory / "figures").add,
    )
    directory.mkdir(parents=True, exist_ok=True)
    page = directory / "report.html"
    page.write_text(html, encoding="utf-8")
    return page
