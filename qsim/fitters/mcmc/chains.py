"""Eight chains on one layout: their start, and the Python side of the kernel."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module

import numpy as np

from qsim.fitters.mcmc.block import INTERCEPT, State
from qsim.fitters.mcmc.layout import Layout
from qsim.fitters.mcmc.likelihood import Likelihood
from qsim.fitters.mcmc.options import SamplerOptions
from qsim.fitters.mcmc.sweep import Record, advance
from qsim.numerics.draws import generators
from qsim.numerics.lane_arrays import empty_lanes, indices_of, lanes_of, numbers_of
from qsim.numerics.lanes import WIDTH
from qsim.records.seed import Seed

# A call to the kernel visits about this many rows, which takes a fraction of a second. Between calls
# the residuals are recomputed in double precision, and Python can see a Ctrl-C.
_VISITS_PER_CALL = 30_000_000
_MOST_ITERATIONS_PER_CALL = 1_000


@dataclass(frozen=True, eq=False)
class Lane:
    """What one chain samples, in the units of the standardised response."""

    tau: float
    options: SamplerOptions
    seed: Seed
    response: np.ndarray
    sigma: float | None = None  # None where it is learnt
    bandwidth: float = 0.0


class Chains:
    """Up to eight lanes, which share the prior's form and whether sigma is learnt. Spare lanes repeat one."""

    def __init__(self, layout: Layout, lanes: Sequence[Lane], spread: np.ndarray, unit: float) -> None:
        lanes = [*lanes, *[lanes[0]] * (WIDTH - len(lanes))]
        options = [lane.options for lane in lanes]
        self.layout = layout
        self.response = np.column_stack([lane.response for lane in lanes])
        self.random = generators([lane.seed for lane in lanes])
        self.likelihood = _start_likelihood(lanes, spread)
        self.state = _start_state(layout, lanes)
        prior = import_module(options[0].prior)
        self.prior = prior.start(layout.scales, options, self.state.variances.values, unit)
        self.restart_record()

    @property
    def coefficients(self) -> np.ndarray:
        """The current (coefficients, lanes), in the design's order."""
        return self.state.coefficients.values[self.layout.place]

    def restart_record(self) -> None:
        """Forget the iterations so far, as after warm-up."""
        self.done = 0
        self.origin = lanes_of(self.coefficients)
        self.total = empty_lanes(len(self.layout.place))
        if hasattr(self.prior, "inclusion"):
            self.prior.inclusion.values[:] = 0

    def mean(self) -> np.ndarray:
        return self.total.values / self.done

    def inclusion(self) -> np.ndarray | None:
        return self.prior.inclusion.values / self.done if hasattr(self.prior, "inclusion") else None

    def run(self, iterations: int, thin: int) -> Iterator[np.ndarray]:
        """Advance, and yield the kept draws call by call: (draws, coefficients and sigma, lanes).

        The coefficients are given less `origin`.
        """
        visits = len(self.response) * len(self.layout.blocks) + 30 * self.layout.size
        stride = int(np.clip(_VISITS_PER_CALL // visits, 1, _MOST_ITERATIONS_PER_CALL))
        for first in range(0, iterations, stride):
            yield self._call_kernel(min(stride, iterations - first), thin)

    def _call_kernel(self, iterations: int, thin: int) -> np.ndarray:
        layout, width = self.layout, len(self.layout.place) + 1
        kept = (self.done + iterations) // thin - self.done // thin
        draws = empty_lanes(kept * width, np.float32)
        record = Record(self.done, thin, indices_of(layout.place), self.origin, self.total, draws)
        self._refresh_residuals()
        advance(
            iterations,
            layout.blocks,
            self.state,
            self.likelihood,
            self.prior,
            layout.work,
            self.random,
            record,
        )
        self.done += iterations
        return draws.values.reshape(kept, width, WIDTH)

    def _refresh_residuals(self) -> None:
        rows = self.likelihood.rows.values
        with np.errstate(all="ignore"):  # a lane that has failed is reported later, and must not warn here
            rows[1::2] = rows[::2] * (
                self.response - self.layout.matrix @ self.coefficients - self.likelihood.shift.values
            )


def _start_likelihood(lanes: Sequence[Lane], spread: np.ndarray) -> Likelihood:
    shape, rate = np.transpose([lane.options.sigma_prior for lane in lanes])
    bandwidth = np.array([lane.bandwidth for lane in lanes])
    rows = empty_lanes(2 * len(spread), np.float32)
    rows.values[::2] = 1 / (1 + (spread[:, None] * bandwidth) ** 2)
    return Likelihood(
        tau=lanes_of([lane.tau for lane in lanes]),
        sigma=lanes_of([lane.sigma or 1 for lane in lanes]),
        sigma_shape=lanes_of(shape),
        sigma_rate=lanes_of(rate),
        bandwidth=lanes_of(bandwidth),
        calibrated=int(lanes[0].sigma is not None),
        spread=numbers_of(spread, np.float32),
        shift=empty_lanes(len(spread), np.float32),
        rows=rows,
    )


def _start_state(layout: Layout, lanes: Sequence[Lane]) -> State:
    """Start from a constant fit, with variances wide enough for any effect to grow to the response's size."""
    coefficients = empty_lanes(layout.size)
    coefficients.values[INTERCEPT] = [np.quantile(lane.response, lane.tau) for lane in lanes]
    variances = [[np.median(scale.peaks) ** -2] * WIDTH for scale in layout.scales]
    return State(coefficients, empty_lanes(layout.size), lanes_of(variances))
