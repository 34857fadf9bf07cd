"""The columns that scoring adds to each result table. docs/metrics.md defines them."""

from collections.abc import Iterable

import pyarrow as pa

_NUMBER = pa.float64()

FIT_COLUMNS = {
    **dict.fromkeys(["accuracy", "sensitivity", "specificity"], _NUMBER),
    "n_selected": pa.int64(),
    **dict.fromkeys(["mse", "bias", "coverage", "width", "loss", "below"], _NUMBER),
    **dict.fromkeys(["effect_mse", "effect_bias", "effect_coverage"], _NUMBER),
    **dict.fromkeys(["coefficient_bias", "coefficient_rmse", "coefficient_coverage"], _NUMBER),
    **dict.fromkeys(["log_likelihood", "r2", "r2_common"], _NUMBER),
    **dict.fromkeys(["log_likelihood_train", "r2_train", "r2_common_train"], _NUMBER),
}
EFFECT_COLUMNS = {
    **dict.fromkeys(["effect", "parameter", "covariate"], pa.string()),
    "informative": pa.bool_(),
    "inclusion": _NUMBER,
    "selected": pa.bool_(),
    **dict.fromkeys(["mse", "bias", "coverage"], _NUMBER),
}
ESTIMATE_COLUMNS = {
    **dict.fromkeys(["covariate", "parameter"], pa.string()),
    **dict.fromkeys(["estimate", "sd"], pa.list_(pa.float32())),
    **dict.fromkeys(["slope", "slope_sd", "slope_lower", "slope_upper", "slope_truth"], _NUMBER),
}
# One row per scenario, tau and covariate: the grid that `estimates` refers to, and the truth on it.
CURVE_COLUMNS = {
    **dict.fromkeys(["response", "parameter"], pa.string()),
    "tau": _NUMBER,
    **dict.fromkeys(["covariate", "kind"], pa.string()),
    "grid": pa.list_(_NUMBER),
    "labels": pa.list_(pa.string()),
    "truth": pa.list_(_NUMBER),
    "slope": _NUMBER,
}
OPTIONAL_METRICS = ("crossing", "local_calibration")


def metric_columns(extra: Iterable[str] = ()) -> dict[str, dict[str, pa.DataType]]:
    """The columns of each table, for a study with these optional and user-defined metrics."""
    return {
        "fits": FIT_COLUMNS | dict.fromkeys(extra, _NUMBER),
        "effects": dict(EFFECT_COLUMNS),
        "estimates": dict(ESTIMATE_COLUMNS),
    }
