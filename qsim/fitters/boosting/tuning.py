"""Choose the number of iterations: extend all folds' paths together until their mean loss has bottomed out."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

SPACING = 50  # the loss is read at every iteration up to twice this, then at every 2%
GROWTH = 1.1  # how much longer the paths get before the rule is asked again
PATIENCE = 1.5  # a path ends when it is this many times as long as it needed to be
TOLERANCE = 1e-4  # the share of the loss that does not count as progress ...
SLOW_TOLERANCE = 1e-2  # ... unless it is more than this share of all progress, as when steps are tiny


class Curve(NamedTuple):
    """The out-of-bag loss along the paths."""

    iterations: np.ndarray
    losses: np.ndarray  # (folds, iterations)
    capped: bool = False

    @property
    def mean(self) -> np.ndarray:
        return np.nan_to_num(self.losses.mean(axis=0), nan=np.inf, posinf=np.inf)

    @property
    def best(self) -> int:
        """The position of the smallest mean loss."""
        return int(self.mean.argmin())

    def beats_constant(self) -> bool:
        """Whether the best model gains more over the constant than that gain varies between folds.

        Folds share their rows, so a chance pattern helps in most of them and the standard error of their mean
        says too little. The spread of single folds is about the sampling error of the gain.
        """
        gains = self.losses[:, 0] - self.losses[:, self.best]
        return bool(gains.mean() > gains.std())


def checkpoints(last: int) -> np.ndarray:
    """The iterations at which the loss is read, from 0 to `last`."""
    points = [0]
    while points[-1] < last:
        points.append(min(last, points[-1] + max(1, points[-1] // SPACING)))
    return np.array(points)


def tune(
    advance: Callable[[np.ndarray], np.ndarray], shortest: int, longest: int, unit: float | None
) -> Curve:
    """`advance` takes the paths through some iterations, and returns each fold's loss at them.

    `unit` is the size against which a fall in the loss is judged; None means the loss itself.
    """
    points = checkpoints(longest)
    losses = advance(points[: np.searchsorted(points, shortest) + 1])
    while True:
        done = losses.shape[1]
        curve = Curve(points[:done], losses)
        if has_bottomed_out(curve, unit):
            return curve
        if done == len(points):
            return curve._replace(capped=True)
        stage = points[done : np.searchsorted(points, GROWTH * points[done - 1]) + 1]
        losses = np.hstack([losses, advance(stage)])


def has_bottomed_out(curve: Curve, unit: float | None) -> bool:
    """Whether the last third of the path has brought no progress worth having."""
    loss = curve.mean
    best, best_before = loss.min(), loss[curve.iterations * PATIENCE <= curve.iterations[-1]].min()
    negligible = min(TOLERANCE * (best if unit is None else unit), SLOW_TOLERANCE * (loss[0] - best))
    return bool(best_before - best <= negligible)
