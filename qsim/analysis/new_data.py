"""Rows to predict or to test on, read the way that the fitted rows were."""

from dataclasses import replace
from typing import Any

import numpy as np

from qsim.errors import listing
from qsim.readers import ReadOptions, read_dataset
from qsim.records.dataset import Dataset, encode


def read_new_data(
    source: Any,
    training: Dataset,
    reading: ReadOptions,
    with_responses: bool = False,
    file_options: ReadOptions | None = None,
) -> tuple[Dataset, list[str]]:
    """The rows, and notes on them. Missing-value codes carry over; what describes one file does not."""
    file_options = file_options or ReadOptions()
    options = replace(
        file_options, numeric=reading.numeric, missing=(*reading.missing, *file_options.missing)
    )
    known = training.covariates
    levels = {name: encode(known[name])[0] for name in known if known.is_categorical(name)}
    responses = training.response_names if with_responses else ()
    numbers = set(known) - set(levels)
    loaded = read_dataset(
        source, responses, list(known), training.maps, options, numbers=numbers, groups=levels
    )
    notes = loaded.notes
    for name in sorted(set(levels) - set(training.maps)):
        values = loaded.data.covariates[name]
        unseen = values[~np.isin(values, levels[name])]
        if len(unseen):
            notes.append(
                f"In {len(unseen):,} rows '{name}' has a level that was not fitted "
                f"({listing(np.unique(unseen))}); it is given no effect of its own."
            )
    return loaded.data, notes
