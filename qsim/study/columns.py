"""The columns that a study adds to its results: further metrics, and grid axes."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from qsim.errors import InputError, unknown
from qsim.fitters.plugins.loader import is_reference, load
from qsim.metrics.columns import OPTIONAL_METRICS, metric_columns
from qsim.metrics.custom import CustomMetric
from qsim.study.schema import StudySpec
from qsim.syntax.document import Document
from qsim.syntax.yaml_reader import Keys

# The columns of the result tables that are not metrics.
KEY_COLUMNS = (
    *("scenario", "scenario_id", "replication", "method", "method_id", "tau", "response"),
    *("status", "message", "notes", "seconds", "cell", "effects", "estimates"),
)

Places = Mapping[str, tuple[Document, Keys]]


def read_metrics(
    document: Document, spec: StudySpec, folder: Path
) -> tuple[tuple[str, ...], tuple[CustomMetric, ...], dict[str, str]]:
    """The optional metrics, the user's own, and a digest of each."""
    custom, digests = [], dict[str, str]()
    for position, text in enumerate(spec.metrics):
        with document.at("metrics", position):
            name = text.rpartition(":")[2] if is_reference(text) else text.replace("-", "_")
            if name in digests:
                raise InputError(f"the metric '{name}' is listed twice")
            if is_reference(text):
                if name in _taken_columns(OPTIONAL_METRICS):
                    raise InputError(f"the results have a column '{name}' already; rename the function")
                plugin = load(text, folder)
                custom.append(CustomMetric.of(name, plugin.function))
                digests[name] = plugin.digest
            elif name in OPTIONAL_METRICS:
                digests[name] = ""
            elif name not in metric_columns()["fits"]:
                raise InputError(unknown("metric", text, [*OPTIONAL_METRICS, "file.py:function"]))
    return tuple(name for name in OPTIONAL_METRICS if name in digests), tuple(custom), digests


def _taken_columns(extra: Iterable[str]) -> set[str]:
    return {"n", *KEY_COLUMNS}.union(*metric_columns(extra).values())


def check_axis_names(scenario_axes: Places, method_axes: Places, metrics: Iterable[str]) -> None:
    """Refuse an axis that would share its column with anything else."""
    taken = _taken_columns(metrics)
    for name, (section, keys) in scenario_axes.items():
        if name in taken - {"n"}:
            raise section.error(
                keys, f"the results have a column '{name}' already; give this axis another name"
            )
    for name, (section, keys) in method_axes.items():
        if name in taken or name in scenario_axes:
            cause = f"the results have a column '{name}' already, so this option cannot be a list"
            raise section.error(
                keys, f"{cause}; rename the other, or list the method once per value with labels"
            )
