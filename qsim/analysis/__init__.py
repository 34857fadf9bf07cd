"""One analysis of real data: fit it, save it, predict from it and check it."""

from qsim.analysis.fitting import fit
from qsim.analysis.result import FitResult, load

__all__ = ["FitResult", "fit", "load"]
