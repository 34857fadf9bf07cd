"""Read users' tables and maps, as people really save them."""

from qsim.readers.datasets import Loaded, read_dataset
from qsim.readers.maps import read_map
from qsim.readers.table import ReadOptions

__all__ = ["Loaded", "ReadOptions", "read_dataset", "read_map"]
