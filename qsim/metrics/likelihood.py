"""Log-likelihood and generalised R^2, for models that have a density."""

import numpy as np
from scipy import special

from qsim.records.dataset import Dataset
from qsim.records.fit import Fit
from qsim.records.truth import Sample


def likelihood_metrics(fit: Fit, sample: Sample) -> dict[str, float | None]:
    """On the test and the training rows, against the model's own null and the intercept-only beta fit."""
    model = fit.model
    if not hasattr(model, "log_likelihood"):
        return {}
    row: dict[str, float | None] = {}
    for suffix, data in (("", sample.test), ("_train", sample.train)):
        fitted = float(np.mean(model.log_likelihood(data)))
        own = (
            float(np.mean(model.null_log_likelihood(data))) if hasattr(model, "null_log_likelihood") else None
        )
        row[f"log_likelihood{suffix}"] = fitted if np.isfinite(fitted) else None
        row[f"r2{suffix}"] = generalised_r2(fitted, own)
        row[f"r2_common{suffix}"] = generalised_r2(fitted, _common_null(sample.train, data, fit.response))
    return row


def generalised_r2(fitted: float, null: float | None) -> float | None:
    """`1 - exp(-2 (l1 - l0) / n)`, from two mean log-likelihoods."""
    if null is None:
        return None
    with np.errstate(all="ignore"):
        value = float(-np.expm1(-2 * (fitted - null)))
    return value if np.isfinite(value) else None


def _common_null(train: Dataset, scored: Dataset, response: str) -> float | None:
    key = ("beta null", response)
    if key not in scored.covariates.derived:
        seen, new = train.response(response), scored.response(response)
        fits = all(values.min() > 0 and values.max() < 1 for values in (seen, new)) and np.ptp(seen) > 0
        scored.covariates.derived[key] = _mean_log_density(fit_beta(seen), new) if fits else None
    return scored.covariates.derived[key]


def _mean_logs(values: np.ndarray) -> np.ndarray:
    return np.array([np.log(values).mean(), np.log1p(-values).mean()])


def _mean_log_density(shapes: np.ndarray, values: np.ndarray) -> float:
    return float((shapes - 1) @ _mean_logs(values) - special.betaln(*shapes))


def fit_beta(values: np.ndarray) -> np.ndarray:
    """The two shapes of greatest likelihood, by Newton's method from the moment estimates."""
    mean, logs = values.mean(), _mean_logs(values)
    shapes = np.array([mean, 1 - mean]) * max(mean * (1 - mean) / values.var() - 1, 1e-3)
    for _ in range(100):
        score = logs - special.digamma(shapes) + special.digamma(shapes.sum())
        information = np.diag(special.polygamma(1, shapes)) - special.polygamma(1, shapes.sum())
        step = np.linalg.solve(information, score)
        shapes = shapes + step / max(1, 2 * (-step / shapes).max())  # a shape may at most halve
        if np.abs(step / shapes).max() < 1e-10:
            break
    return shapes
