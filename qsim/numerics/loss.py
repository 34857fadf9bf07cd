"""The check loss of NumPy arrays."""

import numpy as np


def check_loss(residual: np.ndarray, tau: float) -> np.ndarray:
    return residual * (tau - (residual < 0))
