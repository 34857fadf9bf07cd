"""Select an effect by its draws, for methods without inclusion probabilities."""

import numpy as np

from qsim.numerics.intervals import simultaneous_band, summarise_rows
from qsim.records.fit import INTERVAL_LEVEL


def excludes_zero(estimate: np.ndarray, deviations: np.ndarray, centred: bool = False) -> bool:
    """Whether the interval of one value, or the simultaneous band of several, leaves out zero.

    `deviations` are (values, draws). With `centred` only the differences between the values count, as for
    groups, whose common level belongs to the intercept.
    """
    if len(estimate) == 1:
        _, below, above = summarise_rows(deviations, INTERVAL_LEVEL)[:, 0]
        return not below <= -estimate[0] <= above
    if centred:
        estimate, deviations = estimate - estimate.mean(), deviations - deviations.mean(axis=0)
    return bool((np.abs(estimate) > simultaneous_band(deviations, INTERVAL_LEVEL)).any())
