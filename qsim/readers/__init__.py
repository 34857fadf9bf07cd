"""Read users' tables and maps. Tables are in `qsim.readers.tables`, which imports pandas."""

from qsim.readers.maps import read_map

__all__ = ["read_map"]
