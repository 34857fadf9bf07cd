"""What a chart shows of each cell: a centre, and an interval or two around it."""

from dataclasses import dataclass

import pandas as pd

from qsim.report.statistics import Groups, Keys, numbers_of

NORMAL_975 = 1.96
_KEYS = Keys(("scenario_id",), ("method_id",), ("response", "tau"))
_QUANTILES = {"lower": 0.05, "inner_lower": 0.25, "centre": 0.5, "inner_upper": 0.75, "upper": 0.95}


@dataclass(frozen=True)
class Chart:
    """A metric, and how to show it."""

    metric: str
    label: str
    guide: float | None = None  # the ideal value
    share: bool = False  # between 0 and 1, and so alike in all panels
    log: bool = False  # a positive size: drawn from zero, or on a log axis if its values are far apart
    spread: bool = False  # the distribution over replications, in place of the mean

    @property
    def caption(self) -> str:
        key = (
            "Over replications: the median, the middle half (thick) and the middle 90% (thin)."
            if self.spread
            else "Means over replications; bars are 95% Monte Carlo intervals."
        )
        return f"{self.label[0].upper()}{self.label[1:]}. {key}"

    def marks(self, fits: pd.DataFrame) -> pd.DataFrame:
        """A row for each cell that has the metric."""
        fits = fits.loc[fits[self.metric].notna(), [*_KEYS.cell, self.metric]]
        groups = Groups(fits, _KEYS)
        if self.spread:
            by_cell = pd.Series(numbers_of(fits[self.metric])).groupby(groups.group)
            return groups.labels.assign(
                **{name: by_cell.quantile(share) for name, share in _QUANTILES.items()}
            )
        result = groups.mean(self.metric)
        mean, half = result[self.metric], NORMAL_975 * result[f"{self.metric}_mcse"]
        return groups.labels.assign(centre=mean, lower=mean - half, upper=mean + half)
