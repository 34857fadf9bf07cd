"""Choose the number of iterations: extend the folds' paths until their mean loss has bottomed out."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

SPACING = 50  # the loss is read at every iteration up to twice this, then at every 2%
GROWTH = 1.1  # how much longer the paths get before the rule is asked again
PATIENCE = 1.5  # a path ends when it is this many times as long as it needed to be
TOLERANCE = 1e-4  # the share of the loss that does not count as progress ...
SLOW_TOLERANCE = 1e-2  # ... unless it is more than this share of all progress, as when steps are tiny
CLEAR_RISE = 1e-3  # a loss that ends within this share of its minimum is on a plateau
CLEAR_GAIN = 0.5  # in sds of the folds' gains; pure noise stays below it about nine times in ten


class Curve(NamedTuple):
    """The out-of-bag loss along the paths."""

    iterations: np.ndarray
    losses: np.ndarray  # (folds, iterations)
    capped: bool = False

    @property
    def mean(self) -> np.ndarray:
        return np.fmin(self.losses.mean(axis=0), np.inf)  # NaN becomes infinite

    def beats_constant(self, position: int) -> bool:
        """Whether the gain over the constant is clear, given how it varies between folds.

        Folds share their rows, so a chance pattern helps in most of them, and the standard error of their
        mean says too little. The spread of single folds is of the order of the gain's sampling error.
        """
        gains = self.losses[:, 0] - self.losses[:, position]
        return bool(gains.mean() > CLEAR_GAIN * gains.std())


class StoppingRule(NamedTuple):
    """When the paths of a family may end, and which iteration is then taken."""

    shortest: int
    unit: float | None = None  # what a change in the loss is a share of; None means the loss itself
    plateau_patience: float = PATIENCE
    latest_tie: bool = False  # take the last iteration whose loss is as good as the smallest

    def best(self, curve: Curve) -> int:
        loss = curve.mean
        if not self.latest_tie or loss.argmin() == 0:
            return int(loss.argmin())
        return int(np.flatnonzero(loss <= loss.min() + self._negligible(loss))[-1])

    def may_end(self, curve: Curve) -> bool:
        loss = curve.mean
        on_plateau = loss[-1] - loss.min() <= CLEAR_RISE * self._unit(loss)
        return self.has_bottomed_out(curve, self.plateau_patience if on_plateau else PATIENCE)

    def has_bottomed_out(self, curve: Curve, patience: float) -> bool:
        """Whether a path `patience` times shorter would have done as well."""
        loss = curve.mean
        earlier = loss[curve.iterations * patience <= curve.iterations[-1]]
        return bool(earlier.min() - loss.min() <= self._negligible(loss))

    def _unit(self, loss: np.ndarray) -> float:
        return loss.min() if self.unit is None else self.unit

    def _negligible(self, loss: np.ndarray) -> float:
        return min(TOLERANCE * self._unit(loss), SLOW_TOLERANCE * (loss[0] - loss.min()))


def checkpoints(last: int) -> np.ndarray:
    """The iterations at which the loss is read, from 0 to `last`."""
    points = [0]
    while points[-1] < last:
        points.append(min(last, points[-1] + max(1, points[-1] // SPACING)))
    return np.array(points)


def tune(advance: Callable[[np.ndarray], np.ndarray], rule: StoppingRule, longest: int) -> Curve:
    """`advance` takes the paths through some iterations, and returns each fold's loss at them."""
    points = checkpoints(longest)
    losses = advance(points[: np.searchsorted(points, rule.shortest) + 1])
    while True:
        done = losses.shape[1]
        curve = Curve(points[:done], losses)
        if rule.may_end(curve):
            return curve
        if done == len(points):
            return curve._replace(capped=not rule.has_bottomed_out(curve, PATIENCE))
        stage = points[done : np.searchsorted(points, GROWTH * points[done - 1]) + 1]
        losses = np.hstack([losses, advance(stage)])
