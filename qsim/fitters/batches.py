"""Sort settings into those that can share work."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from qsim.numerics.lanes import WIDTH
from qsim.records.fit import Setting

Key = Callable[[Any], Hashable]  # of a setting's options


def grouped(settings: Iterable[Setting], key: Key) -> list[list[Setting]]:
    groups = defaultdict(list)
    for setting in settings:
        groups[key(setting.options)].append(setting)
    return list(groups.values())


def lane_batches(settings: Iterable[Setting], key: Key) -> list[list[Setting]]:
    """A sampler's settings with one key, as many at a time as fill the lanes with their chains."""
    batches = []
    for alike in grouped(settings, key):
        size = max(WIDTH // alike[0].options.chains, 1)
        batches += [alike[first : first + size] for first in range(0, len(alike), size)]
    return batches
