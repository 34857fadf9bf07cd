"""The global generators of NumPy and Python, which a user's code may well draw from."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

# Swapping NumPy's generator for a spare one costs a twentieth of copying its state, or of making a new one.
_spares: list[np.random.MT19937] = []


@contextmanager
def seeded_globally(seed: int) -> Iterator[None]:
    """Seed both, and afterwards give the caller's own streams back, or they would repeat after each call."""
    callers_numpy, callers_python = get_bit_generator(), random.getstate()
    spare = _spares.pop() if _spares else np.random.MT19937()
    set_bit_generator(spare)
    np.random.seed(seed)  # noqa: NPY002
    random.seed(seed)
    try:
        yield
    finally:
        set_bit_generator(callers_numpy)
        random.setstate(callers_python)
        _spares.append(spare)
