"""What the chains of a setting sample: the response in standard units, and its working likelihood."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from qsim.families import quantile
from qsim.fitters.contract import Problem
from qsim.fitters.mcmc.calibration import Calibration, calibrate
from qsim.fitters.mcmc.chains import Lane
from qsim.fitters.mcmc.layout import Layout
from qsim.fitters.mcmc.options import SamplerOptions
from qsim.fitters.mcmc.pilot import Pilot, run_pilot
from qsim.fitters.requirements import require_varying
from qsim.records.fit import Setting
from qsim.records.seed import Seed


@dataclass(frozen=True, eq=False)
class Target:
    """A problem in the sampler's units, `(y - centre) / scale`, for all settings of one design."""

    problem: Problem
    layout: Layout
    units: str
    _calibrations: dict[float, Calibration] = field(default_factory=dict)  # by tau

    @cached_property
    def y(self) -> np.ndarray:
        y = self.problem.data.response(self.problem.response)
        require_varying(y, self.problem.response)
        return y

    @cached_property
    def centre(self) -> float:
        return float(np.median(self.y))

    @cached_property
    def scale(self) -> float:
        # Robust by default, so that one wild value cannot set the scale of every prior.
        robust = self.units == "standardised"
        return quantile.spread(self.y, np.ones(len(self.y))) if robust else float(self.y.std(ddof=1))

    @cached_property
    def response(self) -> np.ndarray:
        return (self.y - self.centre) / self.scale

    @property
    def prior_unit(self) -> float:
        """What turns a prior variance in the options' units into one for the standardised response."""
        return {"standardised": 1, "bayesx": 1 / self.scale, "response": 1 / self.scale**2}[self.units]

    @cached_property
    def pilot(self) -> Pilot:
        return run_pilot(self.layout, self.response, self.problem.seed.child("pilot"))

    def spread(self, options: SamplerOptions) -> np.ndarray:
        return self.pilot.spread if options.calibrate else np.ones(len(self.y))

    def calibration(self, setting: Setting) -> Calibration | None:
        if not setting.options.calibrate:
            return None
        if setting.tau not in self._calibrations:
            self._calibrations[setting.tau] = calibrate(self.pilot.law, setting.tau, self.pilot.leverage)
        return self._calibrations[setting.tau]

    def seed(self, setting: Setting) -> Seed:
        return self.problem.seed.child(setting.options.model_dump(), setting.tau)

    def lanes(self, setting: Setting) -> list[Lane]:
        """One lane for each of the setting's chains."""
        options, response, fixed = setting.options, self.response, {}
        information = float(len(response))  # as if no covariate explained anything
        if self.units == "response":
            shape, rate = options.sigma_prior
            options = options.model_copy(update={"sigma_prior": (shape, rate / self.scale)})
        if calibration := self.calibration(setting):
            response = response + calibration.shift * self.pilot.spread
            fixed = {"sigma": calibration.sigma, "bandwidth": calibration.bandwidth}
            information = calibration.information * np.sum(self.pilot.spread**-2)
        seeds = [self.seed(setting).child(chain) for chain in range(options.chains)]
        return [
            Lane(setting.tau, options, seed, response, **fixed, standard_error=information**-0.5)
            for seed in seeds
        ]

    def shift_errors(self, setting: Setting, calibration: Calibration, deviations: np.ndarray) -> np.ndarray:
        """What the error in the calibration's shift, which the chains take as known, adds to their draws.

        The shift moves each response by its spread. The coefficients follow by their posterior covariance
        with the rows' weighted fit, which is scaled here to follow it fully.
        """
        pull = (self.layout.matrix.T @ (1 / self.pilot.spread)) @ deviations
        direction = (deviations @ pull) * len(self.y) / (pull @ pull or 1)
        sd = self.scale * np.sqrt(calibration.shift_variance / len(self.y))
        errors = self.seed(setting).child("shift").generator().normal(0, sd, len(pull))
        return np.outer(direction.astype(np.float32), errors.astype(np.float32))
