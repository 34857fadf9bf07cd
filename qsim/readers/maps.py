"""Read a map in any of the formats that qsim knows."""

from collections.abc import Collection
from pathlib import Path

from qsim.errors import InputError
from qsim.readers.graph import read_graph
from qsim.readers.text import existing_file
from qsim.records.dataset import RegionMap


def read_map(path: str | Path, codes: Collection[str] = ()) -> RegionMap:
    """Read a BayesX `.gra` file."""
    file = existing_file(path)
    if file.suffix.lower() != ".gra":
        raise InputError(f"{file}: a map must be a .gra file")
    return read_graph(file)
