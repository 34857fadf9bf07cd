"""Read a map in any of the formats that qsim knows."""

from collections.abc import Collection
from pathlib import Path

from qsim.errors import InputError
from qsim.readers.graph import read_graph
from qsim.readers.text import existing_file
from qsim.records.dataset import RegionMap

OUTLINE_FORMATS = (".bnd", ".shp", ".geojson", ".json")


def read_map(path: str | Path, codes: Collection[str] = ()) -> RegionMap:
    """Read a BayesX `.gra` or `.bnd` file, a shapefile or GeoJSON.

    The last two name their regions in an attribute. `FILE#ATTRIBUTE` chooses it; otherwise it is the one
    that holds the data's `codes`.
    """
    name, attribute = split_attribute(path)
    file = existing_file(name)
    suffix = file.suffix.lower()
    if suffix == ".gra":
        return read_graph(file)
    if suffix not in OUTLINE_FORMATS:
        raise InputError(f"{file}: a map must be a .gra, .bnd, .shp or .geojson file")

    from qsim.readers.outlines import read_outlines  # imports shapely

    return read_outlines(file, attribute, codes)


def split_attribute(path: str | Path) -> tuple[str, str | None]:
    name, mark, attribute = str(path).rpartition("#")
    if mark and name.lower().endswith(OUTLINE_FORMATS) and not Path(path).exists():
        return name, attribute
    return str(path), None
