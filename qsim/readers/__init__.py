"""Read users' tables and maps, as people really save them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from qsim.readers.maps import read_map
from qsim.readers.table import ReadOptions

if TYPE_CHECKING:
    from qsim.readers.datasets import Loaded, read_dataset

__all__ = ["Loaded", "ReadOptions", "read_dataset", "read_map"]


def __getattr__(name: str) -> Any:
    """Tables need Arrow and pandas, which a study that reads only a map should not wait for."""
    if name not in __all__:
        raise AttributeError(f"module 'qsim.readers' has no attribute {name!r}")
    return getattr(import_module("qsim.readers.datasets"), name)
