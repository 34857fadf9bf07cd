"""Log-likelihood and generalised R^2, for models that have a density."""

import numpy as np

from qsim.records.dataset import Dataset
from qsim.records.fit import Fit
from qsim.records.truth import Sample


def likelihood_metrics(fit: Fit, sample: Sample) -> dict[str, float | None]:
    """On the test and the training rows, against the model's own null and the intercept-only beta fit."""
    model = fit.model
    if not hasattr(model, "log_likelihood"):
        return {}
    null = getattr(model, "null_log_likelihood", None)
    row: dict[str, float | None] = {}
    for suffix, data in (("", sample.test), ("_train", sample.train)):
        fitted = float(np.mean(model.log_likelihood(data)))
        own = float(np.mean(null(data))) if null else None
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
    from qsim.families.beta import constant_fit, log_density  # slow to import, and few studies need it

    key = ("beta null", response)
    if key not in scored.covariates.derived:
        seen, new = train.response(response), scored.response(response)
        shares = all(values.min() > 0 and values.max() < 1 for values in (seen, new))
        scored.covariates.derived[key] = (
            float(log_density(new, *constant_fit(seen)).mean()) if shares else None
        )
    return scored.covariates.derived[key]
