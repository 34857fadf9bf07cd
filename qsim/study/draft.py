"""One point of a scenario's grid, as far as it can be read without building anything."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from qsim.readers.maps import split_attribute
from qsim.readers.text import existing_file
from qsim.simulate.scope import Definition
from qsim.study.schema import ResamplingSpec, ScenarioSpec
from qsim.syntax.document import Document, beside
from qsim.syntax.formula import Formula
from qsim.syntax.yaml_reader import Keys


class Draft(NamedTuple):
    point: Document
    spec: ScenarioSpec
    formula: Formula
    functions: Mapping[str, Definition]  # those of the whole study
    folder: Path

    @property
    def groups(self) -> frozenset[str]:
        return frozenset(effect.columns[0] for effect in self.formula.effects if effect.kind == "re")

    def path(self, text: str) -> Path:
        return beside(self.folder, text)

    def files(self) -> dict[Keys, Path]:
        """The files that it names, by their keys."""
        named: dict[Keys, str] = {}
        if isinstance(self.spec, ResamplingSpec):
            named["data",] = self.spec.data
        if self.spec.map and self.spec.map.file:
            named["map", "file"] = split_attribute(self.spec.map.file)[0]
        found = {}
        for keys, text in named.items():
            with self.point.at(*keys):
                found[keys] = existing_file(self.path(text))
        return found
